#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "transport/rdma/domain.hpp"
#include "transport/watch.hpp"

namespace shardwire::rdma {

/// A reliable connection's queues. It posts work requests in batches, asks for a completion only
/// now and then, and keeps its receives posted. Methods throw `Error`.
class QueuePair {
 public:
  /// Both ends know these. A message takes one of the peer's receives, whatever its kind.
  static constexpr std::uint32_t receives = 32;
  static constexpr std::size_t max_send_bytes = 1024;

  /// A message from the peer.
  struct Arrival {
    std::uint32_t immediate;
    std::size_t size;
    std::span<const std::byte> sent;  ///< Empty if it was a write.
  };

  /// Where in the peer's memory a write goes.
  struct Target {
    std::uint64_t address;
    std::uint32_t key;
  };

  /// The id must outlive it.
  QueuePair(AsioLoop& loop, std::shared_ptr<Domain> domain, rdma_cm_id& id);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  void allow_remote_writes(bool allowed) const;

  /// Whether the send queue takes another message.
  bool has_room() const { return under_way_.size() + 1 < depth_; }
  std::size_t max_write_bytes() const { return max_write_bytes_; }

  /// Registered room for the next message's bytes. Empty until earlier ones have left.
  std::span<std::byte> stage() const;

  /// These add to the batch. The first two take their bytes from the stage.
  void send(std::size_t size, std::uint32_t immediate);
  void write(std::size_t size, Target target, std::uint32_t immediate);
  void write(Bytes source, const Registration& its, Target target, std::uint32_t immediate);

  void post();
  /// Posts the batch, so that `is_drained` holds once it has arrived.
  void post_last();
  bool is_drained() const { return under_way_.empty(); }

  /// Hands over some of what has arrived. Returns how many completions there were, and adds the
  /// receives that it posted again to `reposted`.
  int poll(const std::function<void(const Arrival&)>& take, std::uint32_t& reposted);

  /// Makes the next completion wake the loop. One that came before does not, so poll again.
  void arm();

 private:
  struct UnderWay {
    std::size_t staged_bytes;
    Bytes source;
  };

  void await_completion();
  void create(rdma_cm_id& id);
  void post_receives(std::span<const std::uint64_t> slots) const;
  ibv_send_wr& add(ibv_wr_opcode opcode, std::uint32_t immediate, ibv_sge piece, UnderWay keeps);
  ibv_send_wr& add_staged(ibv_wr_opcode opcode, std::uint32_t immediate, std::size_t size);
  void signal_last();

  std::shared_ptr<Domain> domain_;
  rdma_cm_id& id_;
  std::uint32_t depth_;
  std::size_t max_write_bytes_;
  std::size_t max_inline_bytes_ = 0;
  Buffer memory_;  // The stage, then the receives' slots.
  std::size_t stage_bytes_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> completions_;
  Watch watch_;
  bool armed_ = false;

  std::vector<ibv_send_wr> batch_;
  std::vector<ibv_sge> pieces_;
  std::deque<UnderWay> under_way_;  // The batch included.
  std::uint64_t completed_ = 0;
  std::uint64_t staged_ = 0;
  std::uint64_t unstaged_ = 0;
  struct Unsignalled {
    std::uint32_t requests = 0;
    std::size_t staged_bytes = 0;
    bool holds_view = false;
  } unsignalled_;
};

}  // namespace shardwire::rdma

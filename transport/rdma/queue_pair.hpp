#pragma once

#include <deque>
#include <vector>

#include "transport/rdma/domain.hpp"

namespace shardwire::rdma {

/// A reliable connection's queue pair. It posts work requests in batches, requests a completion for
/// only some of them, and keeps its receives posted. Methods throw `Error`.
class QueuePair {
 public:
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

  /// `id` must outlive this object. `client` gets the completions and passes them to `complete`.
  QueuePair(std::shared_ptr<Domain> domain, rdma_cm_id& id, LinkPlan plan,
            std::weak_ptr<CompletionQueue::Client> client);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  void allow_remote_writes(bool allowed) const;
  /// Call once connected. Otherwise a peer that finds no shared receive waits 655 ms to retry.
  void ask_for_quick_retries() const;

  bool shares_receives() const { return plan_.shared != nullptr; }
  /// The most that the peer may put in one send.
  std::size_t receive_bytes() const;
  CompletionQueue& completion_queue() const { return completions_; }

  /// Whether the send queue has room for another message.
  bool has_room() const { return in_flight_.size() + 1 < depth_; }
  std::size_t max_message_bytes() const { return max_message_bytes_; }

  /// A registered staging buffer for up to `wanted` bytes of the next message. Empty while earlier
  /// messages occupy all of the staging space.
  std::span<std::byte> stage(std::size_t wanted);

  /// These add a message to the batch: an RDMA write if there is a `target`, otherwise a send. The
  /// first overload sends the bytes in the buffer that `stage` returned last.
  void send(std::size_t size, std::uint32_t immediate, std::optional<Target> target = {});
  void send(Bytes source, const Registration& registration, std::uint32_t immediate,
            std::optional<Target> target);

  void post();
  /// Posts the batch and requests a completion, so that `is_drained` holds once all has arrived.
  void post_last();
  bool is_drained() const { return in_flight_.empty(); }

  /// Returns the message if the completion is a receive. Its bytes last until `repost_receives`.
  std::optional<Arrival> complete(const ibv_wc& completion, std::span<const std::byte> shared);
  void repost_receives() { receives_.repost(); }

 private:
  /// The memory that a work request holds until it completes.
  struct InFlight {
    std::size_t staged_bytes = 0;
    Bytes source{};
    SharedBuffers::Block block{};
  };

  void create();
  std::span<std::byte> own_stage() const;
  void add_message(ibv_sge piece, std::uint32_t immediate, std::optional<Target> target,
                   InFlight held);
  ibv_send_wr& add(ibv_wr_opcode opcode, ibv_sge piece, InFlight held);
  void signal_last();

  std::shared_ptr<Domain> domain_;
  rdma_cm_id& id_;
  LinkPlan plan_;
  std::uint32_t depth_;
  std::uint32_t own_receives_;
  std::size_t max_message_bytes_;
  std::size_t max_inline_bytes_ = 0;
  Buffer memory_;  // The staging buffer, then the slots of the link's own receives.
  std::size_t stage_bytes_;
  ReceiveSlots receives_;
  CompletionQueue& completions_;

  SharedBuffers::Block block_{};  // The shared block that `stage` returned, if any.
  std::vector<ibv_send_wr> batch_;
  std::vector<ibv_sge> pieces_;
  std::deque<InFlight> in_flight_;  // Includes the requests in `batch_`.
  std::uint64_t completed_ = 0;
  std::uint64_t staged_ = 0;
  std::uint64_t unstaged_ = 0;
  struct Unsignalled {
    std::uint32_t requests = 0;
    std::size_t staged_bytes = 0;
    bool holds_others_memory = false;
  } unsignalled_;
};

}  // namespace shardwire::rdma

#pragma once

#include "actors/collective/collective_call.hpp"
#include "actors/collective/collective_links.hpp"
#include "storage/kernels/reduction.hpp"
#include "storage/memory/segment_pool.hpp"

namespace shardwire {

/// Runs one collective's flows. A piece (one chunk from one sender) is acknowledged once it has
/// been used, and each flow has only a few chunks unacknowledged, so memory use does not grow with
/// the element count. Methods throw std::bad_alloc.
class Exchange {
 public:
  struct Name {
    std::uint64_t sequence;  ///< The sequence's id.
    std::uint64_t number;
  };

  /// Makes the continuation that calls `on_acknowledged` with the same arguments.
  using AwaitAck = std::function<Continuation(std::size_t chunk, std::uint32_t group_rank)>;

  Exchange(const CollectiveCall& call, Name name, CollectiveLinks& links, const SegmentPool& pool,
           AwaitAck await_ack);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  /// Acknowledges the pieces still held, and stops using the caller's memory.
  ~Exchange();

  void start();
  /// Handles an incoming piece. Fails if the sender's call does not match ours.
  Status take(Request& request);
  void on_acknowledged(std::size_t chunk, std::uint32_t group_rank);
  /// Stops waiting for acknowledgements from a member that has finished, and so has all its pieces.
  void on_member_finished(std::uint32_t group_rank);

  bool done() const { return open_flows_ == 0 && unanswered_.empty(); }

  /// Names the workers that this collective is waiting for, for a timeout message.
  std::string describe_wait() const;

 private:
  struct Piece {
    Bytes bytes;
    std::optional<ReturnAddress> answer_to;
  };

  /// The pieces that one other member has sent for one flow.
  struct Inbox {
    std::uint32_t group_rank;
    std::size_t flow;
    RecycledVector<Piece> pieces{};
    std::size_t arrived = 0;
    PeerId lent_to = 0;  ///< The peer whose link has receive buffers for the next chunks, or 0.
  };

  struct Progress {
    std::size_t first_inbox;
    std::size_t inboxes;
    std::size_t chunks;
    std::size_t next = 0;
    std::size_t in_flight = 0;
  };

  /// A chunk that `targets` have not acknowledged yet.
  struct Sent {
    std::size_t flow;
    Flow::GroupRanks targets;
    Bytes borrowed;
  };

  std::size_t count_of(const Flow& flow, std::size_t chunk) const;
  bool is_posted(const Flow& flow) const;
  std::uint64_t landing_of(std::uint32_t lane, std::size_t chunk) const;
  void expect(const Inbox& inbox, std::size_t chunk);
  void advance_all();
  void advance(std::size_t flow);
  bool step(std::size_t flow);
  void run_chunk(std::size_t index);
  CopyStrategy* copy_strategy_for(const Flow& flow) const;
  Bytes make_payload(const Flow& flow, const Reduction& reduction, bool is_post,
                     Bytes& borrowed) const;
  void send(const Flow& flow, std::size_t chunk, const Bytes& payload);
  void answer(Piece& piece);

  const CollectiveCall& call_;
  const RecycledVector<Flow>& flows_;
  Name name_;
  CollectiveLinks& links_;
  const SegmentPool& pool_;
  AwaitAck await_ack_;
  std::size_t wire_size_;  ///< Bytes per element on the wire.

  RecycledVector<Progress> progress_;
  RecycledVector<Inbox> inboxes_;
  // By lane and sender's group rank.
  RecycledMap<std::pair<std::uint32_t, std::uint32_t>, std::size_t> inbox_of_;
  RecycledVector<Reduction::Operand> operands_;
  RecycledMap<std::size_t, Sent> unanswered_;
  std::size_t chunks_sent_ = 0;
  std::size_t open_flows_;
  std::size_t open_early_flows_ = 0;
};

}  // namespace shardwire

#pragma once

#include <deque>

#include "actors/protocol/replication.hpp"
#include "actors/shard/shard_host.hpp"

namespace shardwire {

/// One copy's link to the rest of its shard's chain. It passes records to the successor, keeps them
/// until all later copies have them, and holds back the replies that depend on them.
class Chain {
 public:
  Chain(ShardHost& host, ShardId shard) : host_(host), shard_(shard) {}
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;
  ~Chain() { withdraw_records(); }

  /// Returns whether the link has changed. A new copy gets no numbered record until `open`.
  bool set_successor(const wire::Chain::Successor& successor);
  void open();
  /// Whether records go anywhere. Otherwise they count as acknowledged at once.
  bool is_open() const { return is_open_; }
  /// Whether bulk work should wait for acknowledgements.
  bool is_congested() const { return unacknowledged_bytes_ > std::size_t{2} << 20U; }
  bool is_settled() const { return records_.empty() && held_.empty() && !broken_; }
  /// Where large records should be built, if anywhere.
  const SegmentPool* pool() const {
    return shares_memory_.value_or(false) ? &host_.record_pool : nullptr;
  }

  /// The sequence number of the newest record.
  std::uint64_t last() const { return last_; }
  /// That of the newest one that is not lazy.
  std::uint64_t last_awaited() const { return last_awaited_; }
  /// Numbers a primary's record, and sends it. Later replies wait for it, unless it `is_lazy`.
  void append(Frame record, bool is_lazy = false);
  /// Passes on a record that the predecessor has numbered.
  void forward(const Frame& record);
  /// Sends what only a new copy needs. `then` runs when it has that, unless the link changes first.
  void send_to_new_copy(Frame record, Task then = nullptr);
  /// Call if a change could not be recorded. No reply leaves until the later copies are removed.
  void break_off(const Status& cause);

  /// Sends a reply once all later copies have the records that were made so far.
  void reply(const ReturnAddress& to, Frame&& frame);
  /// Makes the next reply wait until it is sure that no other copy had become primary by now. Any
  /// record that is not lazy does that too.
  void require_lease();
  /// Call when this copy becomes primary. No reply leaves before `time`.
  void hold_replies_until(Time time);
  /// Answers the held replies with `wrong_term`, and gives up the lease.
  void refuse_held();

  void report(wire::CopyReport::Kind kind, std::uint64_t term, const Status& cause = {}) const;
  std::uint64_t link() const { return successor_.link(); }

 private:
  struct Sent {
    std::uint64_t sequence;
    Frame frame;
    Time made;
    Ticket ticket{};
  };
  struct Held {
    std::uint64_t sequence;
    ReturnAddress to;
    Frame frame;
  };

  void keep_and_send(Frame record);
  Ticket send(Frame record, Task then);
  void send_record(Sent& record);
  void on_acknowledged(std::uint64_t sequence);
  void withdraw_records();
  bool may_send(std::uint64_t sequence) const;
  void release();
  void watch_progress();
  void fail_successor(const Status& cause);

  ShardHost& host_;
  ShardId shard_;
  wire::Chain::Successor successor_;
  PeerId peer_ = 0;
  std::shared_ptr<bool> is_link_current_;  // Continuations of an earlier link find it expired.
  std::optional<bool> shares_memory_;
  bool is_open_ = false;
  bool has_reported_failure_ = false;
  std::optional<Status> broken_;

  std::uint64_t last_ = 0;
  std::uint64_t last_awaited_ = 0;
  std::deque<Sent> records_;
  std::size_t unacknowledged_bytes_ = 0;
  std::deque<Held> held_;

  Time lease_start_ = Time::min();   // When the newest acknowledged record was made.
  Time last_renewal_ = Time::min();  // When the newest record was made.
  Alarm end_of_hold_;
  bool is_holding_ = false;

  std::size_t unanswered_ = 0;
  int silent_checks_ = 0;
  bool is_watching_ = false;
  Alarm next_check_;
};

}  // namespace shardwire

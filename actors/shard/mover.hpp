#pragma once

#include "actors/shard/disposal.hpp"
#include "actors/shard/eraser.hpp"
#include "actors/shard/replies.hpp"
#include "actors/shard/row_sender.hpp"

namespace shardwire {

/// A shard's part in moves of rows, as their source or their target. It also knows which requests
/// were routed by an outdated map. docs/resizing.md has the protocol.
class Mover {
 public:
  /// `resume` runs when `holds_back` may have become false.
  Mover(ShardHost& host, Replies& replies, Recorder& recorder, ShardState& state,
        EvictionScheduler& evictions, Eraser& eraser, Disposal& disposal, Task resume)
      : host_(host),
        replies_(replies),
        recorder_(recorder),
        state_(state),
        evictions_(evictions),
        eraser_(eraser),
        disposal_(disposal),
        resume_(std::move(resume)) {}

  /// Call once, before any request. `own_units` is null until rows have begun to move. A copy that
  /// was a backup then erases what an unfinished move has left with it.
  void start(std::uint64_t routing_epoch, const wire::Units* own_units);
  /// Serves one of the scheduler's requests about a move. Throws `Error` or std::bad_alloc.
  void serve(const Request& request);
  /// Takes rows from the source. Throws as `serve` does.
  void receive(const Request& request);
  void stop() { sender_ = nullptr; }

  /// While this holds, no table may be created, dropped or given another `RowTable`.
  bool is_moving() const { return move_ != 0 || tables_to_clean_ != 0; }
  /// Whether it is erasing the rows that a move has left behind.
  bool is_cleaning() const { return tables_to_clean_ != 0; }
  /// Whether a worker's request must wait until the scheduler has said how the move ends.
  bool holds_back(const Request& request) const;
  /// Fails with `wrong_shard` if this shard's partitions have changed since the request was routed.
  Status check_routing(const wire::Header& request) const;

 private:
  void begin(const wire::Move& move);
  void send_rows(const ReturnAddress& from, const wire::Move& move);
  void seal(const ReturnAddress& from);
  void end(const ReturnAddress& from, const wire::EndMove& outcome);
  void erase_foreign_rows(const Task& then);
  std::uint64_t table_bytes() const;

  ShardHost& host_;
  Replies& replies_;
  Recorder& recorder_;
  ShardState& state_;
  EvictionScheduler& evictions_;
  Eraser& eraser_;
  Disposal& disposal_;
  Task resume_;

  std::uint64_t owned_since_ = 0;  // The routing epoch at which our partitions last changed.
  std::uint64_t move_ = 0;         // The id of the move that we take part in, or 0.
  std::uint64_t next_epoch_ = 0;   // The one that begins if it succeeds.
  std::shared_ptr<RowSender> sender_;
  std::size_t tables_to_clean_ = 0;
};

}  // namespace shardwire

#pragma once

#include <deque>
#include <list>

#include "actors/shard/eviction_scheduler.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// The source's side of one move. It walks the moving partitions while calls go on, and notes the
/// keys that change meanwhile. It then sends those again, in rounds, until few are left.
///
/// All tables must have rows, and keep the same `RowTable`s, while it exists.
class RowSender : public std::enable_shared_from_this<RowSender> {
 public:
  using Then = std::function<void(const Status&)>;

  /// Takes as many of the move's units as make a short move. Throws std::bad_alloc.
  RowSender(const Context& context, Endpoint& endpoint, ShardState& state,
            const EvictionScheduler& evictions, PeerId target, const wire::Move& move);

  /// `then` runs when the target lacks only a few recent changes.
  void copy(Then then);
  /// Call after `copy` has succeeded. No row may change from now on. `then` runs when the target
  /// has everything.
  void seal(Then then);
  /// Ends `copy` or `seal` with `cause`, if one is running.
  void stop(const Status& cause);

  bool has_caught_up() const { return stage_ == Stage::caught_up; }
  bool is_sealed() const { return stage_ == Stage::sealed; }
  std::uint32_t units_taken() const { return units_taken_; }
  /// How many rows the moving partitions have.
  std::uint64_t rows() const;

 private:
  enum class Stage : std::uint8_t { copying, caught_up, sealed, failed };

  /// One table's moving partitions, and their keys that the target has yet to get.
  class Source final : public RowListener {
   public:
    Source(std::uint64_t table_id, TableShard& shard, const PartitionSet& moving);
    Source(const Source&) = delete;
    Source& operator=(const Source&) = delete;
    ~Source() override { table.rows->remove_listener(*this); }

    void on_written(std::span<const Key> keys, std::span<const RowId> /*rows*/) noexcept override {
      note(keys);
    }
    void on_used(std::span<const Key> keys, std::span<const RowId> /*rows*/) noexcept override {
      note(keys);
    }
    void on_erased(std::span<const Key> keys, std::span<const RowId> /*rows*/) noexcept override {
      note(keys);
    }

    /// About `bytes` worth of keys, from the walk or else from this round. Empty at the round's
    /// end.
    std::vector<Key> next_keys(std::size_t bytes);
    /// Adds the keys that have changed to the round. Returns the bytes that the round has to send.
    std::size_t start_round();

    std::uint64_t id;
    TableShard& table;
    const PartitionSet& partitions;

   private:
    void note(std::span<const Key> keys) noexcept;
    std::size_t row_bytes() const { return sizeof(Key) + table.rows->layout().bytes(); }

    ScanPosition position_ = 0;
    std::vector<Key> round_;
    std::vector<Key> changed_;
    std::size_t distinct_changed_ = 0;  // When repeats were last removed.
    bool has_missed_changes_ = false;   // For lack of memory.
  };

  void take_units(ShardState& state, const wire::Units& offered);
  std::size_t start_round();
  std::optional<Frame> next_frame();
  void send_more();
  void send(Frame frame);
  void finish(const Status& status);

  const Context& context_;
  Endpoint& endpoint_;
  const EvictionScheduler& evictions_;
  PeerId target_;
  wire::Addressee target_copy_;
  std::uint64_t stream_;
  UnitSet units_;
  std::uint32_t units_taken_ = 0;
  std::list<Source> sources_;
  std::list<Source>::iterator next_source_;
  std::deque<Frame> extras_;
  Stage stage_ = Stage::copying;
  int rounds_ = 0;
  int unanswered_ = 0;
  Then then_;
  Alarm next_frame_;
};

}  // namespace shardwire

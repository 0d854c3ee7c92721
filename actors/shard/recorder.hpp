#pragma once

#include "actors/shard/chain.hpp"

namespace shardwire {

/// The record that gives a backup an empty table like this one.
Frame record_of_table(std::uint64_t id, const TableShard& table);

/// Turns a primary's changes into records. It hears of changed rows by itself, and must be told of
/// all else. No method throws: a change that cannot be recorded breaks off the chain.
///
/// In a job without replicas it does nothing.
class Recorder {
 public:
  /// `chain` is null without replicas.
  Recorder(const Context& context, ShardState& state, Chain* chain);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  bool is_on() const { return chain_ != nullptr; }
  bool is_recording() const { return chain_ != nullptr && chain_->is_open(); }
  bool is_congested() const { return chain_ != nullptr && chain_->is_congested(); }
  const SegmentPool* pool() const { return chain_->pool(); }
  bool has_changes() const { return !changed_.empty() || !pending_.empty(); }

  /// Call after a table was created, dropped or given another `RowTable`.
  void note_table(std::uint64_t id, bool keeps_rows = false);
  /// Call before a table's rows go to another thread, and `note_table` when they are back.
  void stop_listening(std::uint64_t id);
  /// Call after a batch was executed.
  void note_batch(std::uint64_t id, const Frame& request, bool has_succeeded);
  /// `rank` selects that rank's gradients. Without it, all gradients and admission counts are gone.
  void note_erased_extras(std::uint64_t id, const PartitionSet* partitions,
                          std::optional<std::uint32_t> rank);
  /// Call after a frame of a move was applied.
  void note_moved(const Frame& frame);
  /// Call after each slice of a step.
  void note_step_slice();
  /// Adds a record that needs no more.
  void add(const std::function<Frame()>& make);
  void break_off(const Status& cause) { chain_->break_off(cause); }

  /// Sends what has changed, with the outcome of the request that changed it, if one is given.
  void flush(const wire::Outcome* outcome = nullptr);
  void flush_usage();
  /// Turns it off for good.
  void stop();

 private:
  /// The changes to one table that have no record yet.
  class Listener final : public RowListener {
   public:
    Listener(Recorder& recorder, std::uint64_t table) : id(table), recorder_(recorder) {}

    void on_written(std::span<const Key> keys, std::span<const RowId> rows) noexcept override;
    void on_erased(std::span<const Key> keys, std::span<const RowId> /*rows*/) noexcept override {
      on_written(keys, {});
    }
    void on_used(std::span<const Key> keys, std::span<const RowId> rows) noexcept override;
    void on_refused(std::span<const Key> keys, std::span<const RowId> rows) noexcept override;
    void mark_changed();

    std::uint64_t id;
    std::vector<Key> changed;
    std::vector<RowId> ids;  // Those of `changed`, or fewer if any of them was erased.
    std::vector<Key> refused;
    std::vector<Key> used;
    std::optional<std::uint32_t> stepped_rank;

   private:
    Recorder& recorder_;
  };

  void guard(const auto& work) noexcept;
  void listen_to(std::uint64_t id);
  void collect(bool is_step_slice = false);
  void collect(Listener& listener, TableShard& table, bool is_of_step);

  const Context& context_;
  ShardState& state_;
  Chain* chain_;
  std::map<std::uint64_t, Listener> listeners_;  // By table. They stay until it is dropped.
  std::vector<std::uint64_t> changed_;           // The tables whose listeners have something.
  std::vector<Frame> pending_;
  std::size_t used_keys_ = 0;
  Alarm usage_due_;
};

}  // namespace shardwire

#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <optional>

#include "storage/table/row_usage.hpp"

namespace shardwire {

/// Chooses the rows to evict from one shard's part of a table.
///
/// Rows are kept in no order, since that would cost every lookup more cache misses. Instead, as in
/// the CLOCK algorithm, a hand circles the usage words. It takes the rows that have been idle too
/// long and, while the table is over its limit, those in the lowest eighth of the scores, as
/// estimated from a sample. With fewer than 512 rows the sample is all of them, and the choice is
/// exact.
class Evictor {
 public:
  using IsPinned = std::function<bool(Key)>;

  static constexpr std::size_t max_chosen = 512;

  Evictor(const TableDefinition& definition, std::uint32_t shards,
          const std::shared_ptr<MemoryLimit>& limit);

  RowUsage& usage() { return usage_; }
  std::uint64_t limit() const { return limit_; }
  void set_limit(std::uint64_t rows) { limit_ = rows; }

  /// Makes room for rows up to `row`. Throws as `Arena` does.
  void extend_to(RowId row);
  /// Adds a row, or replaces its word.
  void set(RowId row, Key key, RowUsage::Word word) {
    key_of(row) = key;
    usage_[row] = RowUsage::not_free(word);
  }
  void remove(RowId row) { usage_[row] = 0; }

  /// These two advance the clocks of `Idle`.
  void pass_steps(std::uint64_t steps);
  void set_time(std::chrono::nanoseconds now);

  /// For a backup, whose words are its primary's. Time then passes only through this.
  void follow_clock(RowUsage::Word clock) {
    usage_.set_clock(clock);
    last_tick_.reset();
  }

  /// `rows` is the table's size, here and below.
  bool has_work(std::uint64_t rows) const { return rows > limit_ || owed_visits_ >= 1; }

  /// Whether the work should not wait until the shard has nothing else to do. It may for up to 1%
  /// of the limit, and while the hand is less than a quarter of a round behind.
  bool is_urgent(std::uint64_t rows) const {
    return rows - std::min(rows, limit_) > limit_ / 100 || 4 * owed_visits_ > last_row_;
  }

  /// Moves the hand on, and subtracts the work from `budget`. Returns the keys that the caller must
  /// erase before the next call, which may be none. Returns `nullopt` if only pinned rows are left
  /// to take.
  std::optional<std::span<const Key>> choose(std::uint64_t rows, const IsPinned& is_pinned,
                                             std::size_t& budget);

 private:
  Key& key_of(RowId row) const { return *reinterpret_cast<Key*>(keys_[row]); }
  void add_idle_checks(double share_of_idle_limit);
  std::size_t sweep(RowId& hand, std::size_t& visits, const auto& is_wanted);
  void take_sample(std::uint64_t stride, std::size_t& budget);
  void choose_threshold(std::uint64_t rows, std::size_t& budget);

  // These four fill `candidates_` or `chosen_`, and return how many they have put there.
  std::size_t find_idle(std::size_t& budget);
  std::size_t find_lowest(std::size_t& budget);
  std::size_t find_below_threshold(std::uint64_t rows, std::size_t& budget);
  std::size_t choose_unpinned(std::size_t candidates, std::uint64_t most,
                              const IsPinned& is_pinned);

  RowUsage usage_;
  RowStore keys_;  // Apart from the words, so that those take little room in the cache.
  RowId last_row_ = 0;
  std::uint64_t limit_;
  std::uint32_t max_idle_steps_ = UINT32_MAX;
  std::uint32_t max_idle_ticks_ = UINT32_MAX;
  std::optional<std::int64_t> last_tick_;
  double owed_visits_ = 0;  // Words to check for idleness.

  RowId idle_hand_ = 0;               // The row that was last checked for idleness.
  RowId hand_ = 0;                    // The row that was last compared with the threshold.
  RowUsage::Word threshold_ = 0;      // Not a score, since scores change with the clock.
  bool is_threshold_raised_ = false;  // Above an eighth, and so only for the present excess.
  std::uint64_t visits_until_next_sample_ = 0;
  std::uint64_t visits_since_eviction_ = 0;
  std::uint64_t samples_taken_ = 0;
  std::uint64_t pinned_visits_ = 0;  // Since the table was last within its limit.
  std::vector<std::pair<std::uint64_t, RowId>> sample_;  // Scores and their rows.
  std::array<RowId, max_chosen> candidates_{};
  std::array<Key, max_chosen> chosen_{};
};

}  // namespace shardwire

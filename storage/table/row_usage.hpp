#pragma once

#include <shardwire/table_definition.hpp>

#include <algorithm>
#include <bit>

#include "storage/table/row_store.hpp"

namespace shardwire {

/// When each row was last used, and how often it has appeared, in one word. Words are part of the
/// checkpoint format.
///
/// Under `Idle`, a word has the step in its high 32 bits, and the time in the low ones. Otherwise
/// it has 48 bits of a clock that counts the keys used on all shards, above a count of 16 bits.
/// `clock()` is the word of a row that is used now, with a count of 0. All fields but the count
/// wrap around. Only a free row's word is 0.
class RowUsage {
 public:
  using Word = std::uint64_t;

  static constexpr std::uint32_t ticks_per_second = 64;

  /// The definition must have an eviction policy.
  RowUsage(const TableDefinition& definition, std::uint32_t shards,
           std::shared_ptr<MemoryLimit> limit);

  /// Whether the words of one table make sense in the other.
  static bool are_alike(const TableDefinition& a, const TableDefinition& b);

  /// Throws as `Arena` does.
  void extend_to(RowId row) { words_.extend_to(row); }
  Word& operator[](RowId row) const { return *reinterpret_cast<Word*>(words_[row]); }

  /// The words of at most `count` rows from `first` on: as many as are contiguous.
  std::span<const Word> words_from(RowId first, std::size_t count) const {
    return {&(*this)[first], std::min(count, words_.contiguous_from(first))};
  }

  /// A word that has wrapped around to 0 would look free.
  static Word not_free(Word word) { return std::max<Word>(word, 1); }

  Word clock() const { return clock_; }
  /// The word of a row that is created now.
  Word new_word() const { return clock_ + first_count_; }
  void use(std::span<const RowId> rows, bool have_appeared);
  /// Advances the clock under `Idle`.
  void pass(std::uint32_t steps, std::uint32_t ticks);

  /// Each key that this shard sees stands for so many on all shards.
  void set_shards(std::uint32_t shards) { shards_ = shards; }

  /// The present words must refer to `clock`, if there are any. Taking over a saved clock makes the
  /// counts halve when they would have.
  void set_clock(Word clock) { clock_ = is_idle_ ? clock : clock & ~count_mask; }
  /// Translates a word from another clock to ours, so that the row keeps its age.
  Word adopt(Word word, Word their_clock) const;

  /// Calls `work(score_of)`, so that its loop is compiled for each policy. The words with the
  /// lowest scores are evicted first.
  void with_score(const auto& work) const {
    const auto youth = [clock = clock_](Word word) {
      return ~(clock - (word & ~count_mask)) >> count_bits;
    };
    if (is_idle_) {
      work([clock = clock_](Word word) {
        return ~((Word{idle_steps(word, clock)} << 32U) | idle_ticks(word, clock));
      });
    } else if (is_by_count_) {
      work([=, clock = clock_, bit = halving_bit_](Word word) {
        return (count_of(word, clock, bit) << 48U) | youth(word);
      });
    } else {
      work(youth);
    }
  }

  // These two are for `Idle`.
  static std::uint32_t idle_steps(Word word, Word clock) {
    return static_cast<std::uint32_t>((clock >> 32U) - (word >> 32U));
  }
  static std::uint32_t idle_ticks(Word word, Word clock) {
    return static_cast<std::uint32_t>(clock - word);
  }

 private:
  static constexpr unsigned count_bits = 16;
  static constexpr Word count_mask = (Word{1} << count_bits) - 1;

  /// A count is halved each time that the clock's bits from `halving_bit` on change.
  static Word count_of(Word word, Word clock, unsigned halving_bit) {
    const Word halvings =
        ((clock >> halving_bit) - (word >> halving_bit)) & (~Word{0} >> halving_bit);
    return (word & count_mask) >> std::min<Word>(halvings, count_bits);
  }

  bool is_idle_;
  bool is_by_count_;
  std::uint32_t shards_;
  unsigned halving_bit_;
  Word first_count_;  // The appearances that it took to be admitted.
  Word clock_ = Word{1} << 32U;
  RowStore words_;
};

}  // namespace shardwire

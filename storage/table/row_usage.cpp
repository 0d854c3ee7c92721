#include "storage/table/row_usage.hpp"

#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

/// Counts are halved each time that 64 to 128 keys have been used for each row of the limit.
unsigned half_life_bits(const TableDefinition& definition) {
  const auto limit_bits =
      static_cast<unsigned>(std::bit_width(row_limit_of(definition).value_or(0)));
  return std::clamp(limit_bits + 6, 20U, 42U);
}

RowUsage::Word idle_word(RowUsage::Word steps, std::uint32_t ticks) {
  return (steps << 32U) | ticks;
}

}  // namespace

RowUsage::RowUsage(const TableDefinition& definition, std::uint32_t shards,
                   std::shared_ptr<MemoryLimit> limit)
    : is_idle_(std::holds_alternative<Idle>(*definition.evict)),
      is_by_count_(std::holds_alternative<LeastFrequent>(*definition.evict)),
      shards_(shards),
      halving_bit_(count_bits + half_life_bits(definition)),
      first_count_(definition.admit && !is_idle_ ? definition.admit->count - 1 : 0),
      words_(sizeof(Word), std::move(limit)) {
  words_.extend_to(0);
}

bool RowUsage::are_alike(const TableDefinition& a, const TableDefinition& b) {
  return a.evict && b.evict &&
         std::holds_alternative<Idle>(*a.evict) == std::holds_alternative<Idle>(*b.evict);
}

void RowUsage::use(std::span<const RowId> rows, bool have_appeared) {
  constexpr std::size_t rows_ahead = 32;
  if (!is_idle_) clock_ += (rows.size() * shards_) << count_bits;
  // Local copies stay in registers, although the loop stores through pointers.
  const auto [clock, halving_bit, is_idle] = std::tuple(clock_, halving_bit_, is_idle_);
  const Word increment = have_appeared ? 1 : 0;
  std::array<std::byte*, 256> addresses;
  for (std::size_t first = 0; first < rows.size(); first += addresses.size()) {
    const std::size_t count = std::min(addresses.size(), rows.size() - first);
    words_.find(rows.subspan(first, count), addresses.data());
    for (std::size_t i = 0; i < std::min(rows_ahead, count); ++i) __builtin_prefetch(addresses[i]);
    for (std::size_t i = 0; i < count; ++i) {
      if (i + rows_ahead < count) __builtin_prefetch(addresses[i + rows_ahead]);
      Word& word = *reinterpret_cast<Word*>(addresses[i]);
      word = not_free(
          is_idle ? clock
                  : clock | std::min(count_of(word, clock, halving_bit) + increment, count_mask));
    }
  }
}

void RowUsage::pass(std::uint32_t steps, std::uint32_t ticks) {
  if (is_idle_)
    clock_ = idle_word((clock_ >> 32U) + steps, static_cast<std::uint32_t>(clock_ + ticks));
}

RowUsage::Word RowUsage::adopt(Word word, Word their_clock) const {
  const Word sum = word - their_clock + clock_;
  if (!is_idle_) return sum;
  return idle_word((word >> 32U) - (their_clock >> 32U) + (clock_ >> 32U),
                   static_cast<std::uint32_t>(sum));
}

}  // namespace shardwire

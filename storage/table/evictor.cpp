#include "storage/table/evictor.hpp"

#include <cmath>

#include "storage/schema/definition.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {
namespace {

constexpr std::uint64_t least_sample = Evictor::max_chosen / 2;
constexpr std::uint64_t evictable_share = 8;     // One row in so many is below the threshold.
constexpr std::size_t visits_per_eviction = 32;  // An eviction takes as long as so many visits.

}  // namespace

Evictor::Evictor(const TableDefinition& definition, std::uint32_t shards,
                 const std::shared_ptr<MemoryLimit>& limit)
    : usage_(definition, shards, limit),
      keys_(sizeof(Key), limit),
      limit_(row_limit_of(definition).value_or(UINT64_MAX) / shards) {
  sample_.reserve(4 * least_sample);
  const auto* idle = std::get_if<Idle>(&*definition.evict);
  if (idle == nullptr) return;
  if (idle->steps != 0) max_idle_steps_ = static_cast<std::uint32_t>(idle->steps);
  if (idle->seconds != 0)
    max_idle_ticks_ =
        static_cast<std::uint32_t>(std::ceil(idle->seconds * RowUsage::ticks_per_second));
}

void Evictor::extend_to(RowId row) {
  usage_.extend_to(row);
  keys_.extend_to(row);
  last_row_ = std::max(last_row_, row);
}

void Evictor::pass_steps(std::uint64_t steps) {
  usage_.pass(static_cast<std::uint32_t>(steps), 0);
  if (max_idle_steps_ != UINT32_MAX) add_idle_checks(static_cast<double>(steps) / max_idle_steps_);
}

void Evictor::set_time(std::chrono::nanoseconds now) {
  using Ticks = std::chrono::duration<std::int64_t, std::ratio<1, RowUsage::ticks_per_second>>;
  const std::int64_t tick = std::chrono::floor<Ticks>(now).count();
  const auto ticks =
      static_cast<std::uint32_t>(tick - std::exchange(last_tick_, tick).value_or(tick));
  usage_.pass(0, ticks);
  if (max_idle_ticks_ != UINT32_MAX) add_idle_checks(static_cast<double>(ticks) / max_idle_ticks_);
}

// The hand goes round four times for each idle limit, so a row is evicted a quarter late at most.
// In a small table it goes round each time that the clock moves.
void Evictor::add_idle_checks(double share_of_idle_limit) {
  if (share_of_idle_limit == 0) return;
  const double more = std::max<double>(4 * share_of_idle_limit * last_row_, max_chosen);
  // Two rounds, since the table may grow before the hand gets to move.
  owed_visits_ = std::min<double>(owed_visits_ + more, 2.0 * last_row_);
}

// Makes at most `visits` visits, and sets that to the number made.
std::size_t Evictor::sweep(RowId& hand, std::size_t& visits, const auto& is_wanted) {
  if (hand >= last_row_) hand = 0;
  const auto words =
      usage_.words_from(hand + 1, std::min<std::size_t>({visits, max_chosen, last_row_ - hand}));
  std::size_t count = 0;
  RowId row = hand;
  for (const RowUsage::Word word : words) {
    candidates_[count] = ++row;
    count += static_cast<std::size_t>(word != 0) & static_cast<std::size_t>(is_wanted(word));
  }
  hand = row;
  visits = words.size();
  return count;
}

std::size_t Evictor::find_idle(std::size_t& budget) {
  auto visits = static_cast<std::size_t>(owed_visits_);
  const std::size_t count =
      sweep(idle_hand_, visits,
            [clock = usage_.clock(), steps = max_idle_steps_,
             ticks = max_idle_ticks_](RowUsage::Word word) {
              return static_cast<int>(RowUsage::idle_steps(word, clock) > steps) |
                     static_cast<int>(RowUsage::idle_ticks(word, clock) > ticks);
            });
  owed_visits_ -= static_cast<double>(visits);
  budget -= std::min(budget, visits);
  return count;
}

void Evictor::take_sample(std::uint64_t stride, std::size_t& budget) {
  sample_.clear();
  usage_.with_score([&](auto score_of) {
    for (std::uint64_t row = 1 + (hash_key(++samples_taken_) % stride);
         row <= last_row_ && sample_.size() < sample_.capacity(); row += stride) {
      const auto id = static_cast<RowId>(row);
      if (usage_[id] != 0) sample_.emplace_back(score_of(usage_[id]), id);
    }
  });
  budget -= std::min<std::size_t>(budget, last_row_ / stride);
}

std::size_t Evictor::find_lowest(std::size_t& budget) {
  take_sample(1, budget);
  std::ranges::sort(sample_);
  std::ranges::transform(sample_, candidates_.begin(),
                         [](const auto& entry) { return entry.second; });
  return sample_.size();
}

void Evictor::choose_threshold(std::uint64_t rows, std::size_t& budget) {
  take_sample((rows / least_sample) | 1U, budget);
  if (sample_.empty()) return;
  // Aiming at only half of a large excess keeps an error of the sample from taking good rows.
  // Pinned rows cannot be taken, so the threshold rises with each one that the hand meets.
  const std::uint64_t wanted =
      std::clamp(((rows - limit_) / 2) + pinned_visits_, rows / evictable_share, rows);
  const auto last =
      sample_.begin() + static_cast<std::ptrdiff_t>((wanted - 1) * sample_.size() / rows);
  std::ranges::nth_element(sample_, last);
  threshold_ = usage_[last->second];
  is_threshold_raised_ = wanted > rows / evictable_share;
  visits_until_next_sample_ = last_row_ / evictable_share;
}

std::size_t Evictor::find_below_threshold(std::uint64_t rows, std::size_t& budget) {
  if (visits_until_next_sample_ == 0) choose_threshold(rows, budget);
  std::size_t visits = evictable_share * (rows - limit_);
  std::size_t count = 0;
  usage_.with_score([&](auto score_of) {
    count = sweep(hand_, visits, [score_of, threshold = score_of(threshold_)](RowUsage::Word word) {
      return score_of(word) <= threshold;
    });
  });
  visits_since_eviction_ += visits;
  visits_until_next_sample_ -= std::min(visits_until_next_sample_, visits);
  budget -= std::min(budget, visits);
  return count;
}

std::size_t Evictor::choose_unpinned(std::size_t candidates, std::uint64_t most,
                                     const IsPinned& is_pinned) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < candidates && count < most; ++i) {
    chosen_[count] = key_of(candidates_[i]);
    ++(is_pinned && is_pinned(chosen_[count]) ? pinned_visits_ : count);
  }
  return count;
}

std::optional<std::span<const Key>> Evictor::choose(std::uint64_t rows, const IsPinned& is_pinned,
                                                    std::size_t& budget) {
  std::size_t count = 0;
  if (rows <= limit_) {
    count = choose_unpinned(find_idle(budget), rows, is_pinned);
  } else if (rows < max_chosen) {
    count = choose_unpinned(find_lowest(budget), rows - limit_, is_pinned);
    if (count == 0) return std::nullopt;
  } else if (visits_since_eviction_ > 5 * std::uint64_t{last_row_}) {
    visits_since_eviction_ = pinned_visits_ = visits_until_next_sample_ = 0;
    return std::nullopt;
  } else {
    count = choose_unpinned(find_below_threshold(rows, budget), rows - limit_, is_pinned);
  }
  if (count != 0) visits_since_eviction_ = 0;
  if (rows - count <= limit_) {
    pinned_visits_ = 0;
    if (std::exchange(is_threshold_raised_, false)) visits_until_next_sample_ = 0;
  }
  budget -= std::min(budget, count * visits_per_eviction);
  return std::span(chosen_).first(count);
}

}  // namespace shardwire

// Blocking and long-running work on user threads, which an `InterruptCheck` can interrupt.
#pragma once

#include <shardwire/broker/loop.hpp>
#include <shardwire/interrupt.hpp>
#include <shardwire/status.hpp>

#include <optional>
#include <span>

namespace shardwire {

/// Like `Loop::run_until`. Returns `ok`, `timed_out`, or `cancelled` if an `InterruptCheck` fires.
Code wait_until(Loop& loop, const Condition& done, Time deadline);

inline Status interrupted() { return {Code::cancelled, "the wait was interrupted"}; }

/// Throws `Error` if this thread has an `InterruptCheck`, and it fires.
void throw_if_interrupted();

/// How many items to process between interrupt checks, so that checks are a few hundredths of a
/// second apart. A small item counts as 64 bytes, since it still costs a cache miss.
inline std::size_t items_between_checks(std::size_t item_bytes) {
  constexpr std::size_t bytes_between_checks = std::size_t{32} << 20U;
  return std::max<std::size_t>(bytes_between_checks / std::max<std::size_t>(item_bytes, 64), 1);
}

/// Calls `work(first, end)` for consecutive ranges that cover `count` items, and
/// `throw_if_interrupted` between them.
void in_interruptible_ranges(std::size_t count, std::size_t item_bytes, const auto& work) {
  const std::size_t length = items_between_checks(item_bytes);
  for (std::size_t first = 0; first < count; first += length) {
    if (first != 0) throw_if_interrupted();
    work(first, std::min(first + length, count));
  }
}

/// Like `in_interruptible_ranges`, but calls `work(i)` for each item.
void for_each_interruptibly(std::size_t count, std::size_t item_bytes, const auto& work) {
  in_interruptible_ranges(count, item_bytes, [&](std::size_t first, std::size_t end) {
    for (std::size_t i = first; i < end; ++i) work(i);
  });
}

template <class T>
void fill_interruptibly(std::span<T> values, T value) {
  in_interruptible_ranges(values.size(), sizeof(T), [&](std::size_t first, std::size_t end) {
    std::fill(values.data() + first, values.data() + end, value);
  });
}

/// Disables the thread's `InterruptCheck` in a continuation, since it must not be polled on a loop.
class InterruptsOffOnLoop {
 public:
  explicit InterruptsOffOnLoop(const Loop& loop) {
    if (loop.is_current()) never_.emplace([] { return false; });
  }

 private:
  std::optional<InterruptCheck> never_;
};

}  // namespace shardwire

#pragma once

#include <algorithm>
#include <chrono>

namespace shardwire {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Time never = Time::max();

/// Returns `now + wait`, with `wait` clamped to between 0 and ten years to prevent overflow.
template <class Rep, class Period>
Time after(Time now, std::chrono::duration<Rep, Period> wait) {
  using Wait = decltype(wait);
  return now + std::clamp(wait, Wait::zero(), Wait(std::chrono::years(10)));
}

/// The only source of time, so that a simulation can supply its own. Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time now() const = 0;
};

}  // namespace shardwire

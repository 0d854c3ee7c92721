#pragma once

#include <algorithm>
#include <chrono>

namespace shardwire {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Time never = Time::max();

/// `wait` after `now`. Any wait of more than ten years counts as ten years, so nothing overflows.
template <class Rep, class Period>
Time after(Time now, std::chrono::duration<Rep, Period> wait) {
  using Wait = decltype(wait);
  return now + std::clamp(wait, Wait::zero(), Wait(std::chrono::years(10)));
}

/// Where all time comes from, so that a simulation can supply its own. Any thread may ask.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time now() const = 0;
};

}  // namespace shardwire

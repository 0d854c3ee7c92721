// The model that simulated jobs are checked against.
//
// Each write of a run adds 1 to a column of its own, so a row tells exactly which writes reached it
// and how often. Its first and last floats count all of them, which shows a half-written row.
#pragma once

#include <shardwire/shardwire.hpp>

#include <deque>
#include <vector>

namespace simulation {

namespace sw = shardwire;

inline constexpr std::size_t max_writes = 46;
inline constexpr std::size_t dim = max_writes + 2;

/// Throws unless the guarantee holds.
void guarantee(bool holds, const char* which);

/// A call as its caller saw it. Moments count what the callers have seen and done, from 1.
struct Event {
  int rank = 0;
  std::uint64_t started = 0;
  std::uint64_t ended = 0;  ///< 0 if nobody knows.
  bool ok = false;
  bool may_have_applied = true;

  std::vector<sw::Key> keys{};
  std::optional<std::size_t> column{};  ///< If it writes.
  std::vector<float> rows{};            ///< If it reads.
  bool is_barrier = false;
};

using History = std::deque<Event>;

void check_rows(const History& history);
/// Only for runs in which each rank had one worker.
void check_barriers(const History& history, int workers);

}  // namespace simulation

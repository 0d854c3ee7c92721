// The model that simulated jobs are checked against.
//
// Each write of a run adds 1 to its own column, so a row shows exactly which writes reached it and
// how often. Every write also adds 1 to the first and last columns, to detect a half-written row.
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

/// A call as its caller saw it. `started` and `ended` are logical times, which begin at 1 and
/// advance whenever a caller starts a call or polls for results.
struct Event {
  int rank = 0;
  std::uint64_t started = 0;
  std::uint64_t ended = 0;  ///< 0 if the end of the call was not observed.
  bool ok = false;
  bool may_have_applied = true;

  std::vector<sw::Key> keys{};
  std::optional<std::size_t> column{};  ///< The column that a write adds to.
  std::vector<float> rows{};            ///< The rows that a read returned.
  bool is_barrier = false;
};

using History = std::deque<Event>;

void check_rows(const History& history);
/// Valid only for runs in which no worker was replaced.
void check_barriers(const History& history, int workers);

}  // namespace simulation

#pragma once

#include <shardwire/testing/gtest.hpp>

namespace shardwire {

#ifdef NDEBUG
inline constexpr int many_workers = 64;
#else
// Sanitizer builds are slow. This is still enough workers to select the tree algorithms.
inline constexpr int many_workers = 12;
#endif

/// Starts a call on each worker, then waits for all.
inline Status on_all(TestJob& job, int workers,
                     const std::function<Rpc(const Group&, int)>& start) {
  std::vector<Rpc> calls;
  calls.reserve(workers);
  for (int rank = 0; rank < workers; ++rank) calls.push_back(start(job.worker(rank).world(), rank));
  return wait_all(calls);
}

}  // namespace shardwire

#pragma once

#include <shardwire/broker/clock.hpp>
#include <shardwire/statistics.hpp>
#include <shardwire/status.hpp>
#include <shardwire/survey.pb.h>

#include <array>
#include <mutex>

namespace shardwire {

/// How a call is counted in statistics. The strings must outlive the call.
struct CallLabel {
  std::string_view call{};
  std::string_view target{};
  std::size_t bytes = 0;
};

/// Counts a worker's calls as they end. Thread-safe.
class CallTally {
 public:
  void add(const CallLabel& label, Duration latency, Code code);

  std::vector<CallStatistics> statistics() const;
  void add_to(wire::NodeSurvey& snapshot) const;

 private:
  struct Sums {
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
    Duration time{};
  };

  struct Kind {
    std::array<std::uint64_t, 28> buckets{};  // Bucket i counts up to 2^i µs, the last the rest.
    std::map<std::string, std::map<Code, Sums>, std::less<>> by_target;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Kind, std::less<>> kinds_;
};

}  // namespace shardwire

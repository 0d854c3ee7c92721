#include "actors/monitor/call_tally.hpp"

#include <bit>

#include "actors/monitor/monitor.hpp"

namespace shardwire {
namespace {

// Targets beyond this limit are counted under the empty name, which no table or service can have.
constexpr std::size_t max_targets = 1024;

/// Like `map[key]`, but allocates a string only for a new key.
auto& entry_of(auto& map, std::string_view key) {
  const auto found = map.find(key);
  return found != map.end() ? found->second : map[std::string(key)];
}

}  // namespace

void CallTally::add(const CallLabel& label, Duration latency, Code code) {
  const auto micros =
      static_cast<std::uint64_t>(std::max<std::int64_t>(latency.count() - 1, 0) / 1000);
  const std::scoped_lock lock(mutex_);
  Kind& kind = entry_of(kinds_, label.call);
  const bool has_room =
      kind.by_target.size() < max_targets || kind.by_target.contains(label.target);
  Sums& sums = entry_of(kind.by_target, has_room ? label.target : "")[code];
  ++sums.count;
  sums.bytes += label.bytes;
  sums.time += latency;
  ++kind.buckets[std::min<std::size_t>(std::bit_width(micros), kind.buckets.size() - 1)];
}

std::vector<CallStatistics> CallTally::statistics() const {
  std::vector<CallStatistics> all;
  const std::scoped_lock lock(mutex_);
  for (const auto& [call, kind] : kinds_) {
    for (const auto& [target, by_code] : kind.by_target) {
      CallStatistics& total = all.emplace_back(CallStatistics{call, target});
      for (const auto& [code, sums] : by_code) {
        total.count += sums.count;
        total.failures += code == Code::ok ? 0 : sums.count;
        total.bytes += sums.bytes;
        total.time += sums.time;
      }
    }
  }
  return all;
}

void CallTally::add_to(wire::NodeSurvey& snapshot) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [call, kind] : kinds_) {
    wire::NodeSurvey::Latencies& latencies = *snapshot.add_latencies();
    latencies.set_call(call);
    latencies.mutable_buckets()->Add(kind.buckets.begin(), kind.buckets.end());
    for (const auto& [target, by_code] : kind.by_target) {
      for (const auto& [code, sums] : by_code) {
        wire::NodeSurvey::Calls& calls = *snapshot.add_calls();
        calls.set_call(call);
        calls.set_target(printable(target));
        calls.set_status(std::string(to_string(code)));
        calls.set_count(sums.count);
        calls.set_bytes(sums.bytes);
        latencies.set_total_ns(latencies.total_ns() + sums.time.count());
      }
    }
  }
}

}  // namespace shardwire

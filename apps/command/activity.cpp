#include "activity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace shardwire::command {
namespace {

using wire::NodeSurvey;

// A node is late if it has kept others waiting for this long at once, or for this share of the
// time.
constexpr double late_seconds = 0.25;
constexpr double late_share = 0.25;

/// A count that has fallen is a replacement's, which started from 0.
double growth(std::uint64_t before, std::uint64_t now) {
  return static_cast<double>(now >= before ? now - before : now);
}

std::string state_of(const NodeSurvey& node) {
  constexpr std::array names{"up", "silent", "left", "dead"};
  return NodeSurvey::State_IsValid(node.state()) ? names.at(node.state()) : "unknown";
}

template <class Entry>
const Entry& namesake(const google::protobuf::RepeatedPtrField<Entry>& all, const Entry& entry) {
  const auto found = std::find_if(all.begin(), all.end(),
                                  [&](const Entry& it) { return it.name() == entry.name(); });
  return found == all.end() ? Entry::default_instance() : *found;
}

struct CallTotals {
  explicit CallTotals(const NodeSurvey& node) {
    for (const NodeSurvey::Calls& it : node.calls()) {
      calls += it.count();
      failures += it.status() == "ok" ? 0 : it.count();
      bytes += it.bytes();
    }
    for (const NodeSurvey::Latencies& it : node.latencies()) {
      for (int i = 0;
           i < it.buckets_size() && !it.call().ends_with("barrier") && it.call() != "step"; ++i)
        buckets[i] += it.buckets(i);
    }
  }

  std::uint64_t calls = 0;
  std::uint64_t failures = 0;
  std::uint64_t bytes = 0;
  std::map<int, std::uint64_t> buckets;
};

/// Takes the calls of a bucket to be spread evenly over it.
double quantile(const std::map<int, double>& buckets, double share) {
  double left = 0;
  for (const auto& [bucket, count] : buckets) left += count * share;
  for (const auto& [bucket, count] : buckets) {
    if (count > 0 && left <= count) return std::ldexp(0.5e-6, bucket) * (1 + (left / count));
    left -= count;
  }
  return 0;
}

WorkerActivity activity_of(const NodeSurvey& before, const NodeSurvey& now, double seconds) {
  CallTotals earlier(before);
  const CallTotals later(now);
  std::map<int, double> buckets;
  for (const auto& [bucket, count] : later.buckets)
    buckets[bucket] = growth(earlier.buckets[bucket], count);
  return {.node = now.node(),
          .state = state_of(now),
          .calls = growth(earlier.calls, later.calls) / seconds,
          .failures = growth(earlier.failures, later.failures) / seconds,
          .bytes = growth(earlier.bytes, later.bytes) / seconds,
          .p50_seconds = quantile(buckets, 0.5),
          .p99_seconds = quantile(buckets, 0.99),
          .open_requests = now.waiting() + now.under_way(),
          .retries = now.retries()};
}

Load load_of(const NodeSurvey& before, const NodeSurvey& now, double seconds,
             std::map<std::string, Load>& tables) {
  Load shard{fmt::format("{} (shard {})", now.node(), now.shard()), state_of(now)};
  for (const NodeSurvey::Table& later : now.tables()) {
    const NodeSurvey::Table& earlier = namesake(before.tables(), later);
    for (Load* load :
         {&shard, &tables.try_emplace(later.name(), Load{later.name()}).first->second}) {
      load->requests += growth(earlier.requests(), later.requests()) / seconds;
      load->keys += growth(earlier.keys(), later.keys()) / seconds;
      load->bytes += growth(earlier.moved_bytes(), later.moved_bytes()) / seconds;
      load->rows += later.rows();
      load->stored_bytes += later.stored_bytes();
    }
  }
  for (const NodeSurvey::Service& later : now.services()) {
    const NodeSurvey::Service& earlier = namesake(before.services(), later);
    shard.requests += growth(earlier.requests(), later.requests()) / seconds;
    shard.keys += growth(earlier.keys(), later.keys()) / seconds;
  }
  return shard;
}

void find_hottest(Activity& activity) {
  double total = 0;
  for (const Load& shard : activity.shards) total += shard.heat();
  if (total == 0) return;
  const auto hottest = std::ranges::max_element(activity.shards, {}, &Load::heat);
  activity.hottest = hottest - activity.shards.begin();
  activity.hottest_share = hottest->heat() / total;
}

}  // namespace

Activity compare(const wire::Survey& before, const wire::Survey& now) {
  const double seconds = std::max(growth(before.uptime_ns(), now.uptime_ns()), 1.0) / 1e9;
  std::map<std::pair<std::string, std::uint32_t>, NodeSurvey> earlier;
  for (const NodeSurvey& node : before.nodes()) earlier[{node.node(), node.shard()}] = node;

  Activity activity{now};
  const auto note_late = [&](const std::string& node) {
    if (std::ranges::count(activity.late, node) == 0) activity.late.push_back(node);
  };
  for (const wire::Survey::Barrier& barrier : now.barriers()) {
    if (static_cast<double>(barrier.waited_ns()) >= late_seconds * 1e9)
      std::ranges::for_each(barrier.late(), note_late);
  }
  std::map<std::string, Load> tables;
  for (const NodeSurvey& node : now.nodes()) {
    const NodeSurvey& then = earlier[{node.node(), node.shard()}];
    const double delay =
        std::min(growth(then.barrier_delay_ns(), node.barrier_delay_ns()) / 1e9 / seconds, 1.0);
    if (delay >= late_share) note_late(node.node());
    if (node.has_shard()) activity.shards.push_back(load_of(then, node, seconds, tables));
    if (node.node().starts_with("worker"))
      activity.workers.emplace_back(activity_of(then, node, seconds)).barrier_delay = delay;
  }
  for (auto& [name, table] : tables) activity.tables.push_back(std::move(table));
  find_hottest(activity);
  return activity;
}

}  // namespace shardwire::command

#include "activity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace shardwire::command {
namespace {

using wire::NodeSurvey;

// A node is late if it delays one barrier this long, or delays barriers for this share of the time.
constexpr double late_seconds = 0.25;
constexpr double late_share = 0.25;

/// A counter that has decreased belongs to a replacement node, which started from 0.
double counter_delta(std::uint64_t before, std::uint64_t now) {
  return static_cast<double>(now >= before ? now - before : now);
}

std::string state_of(const NodeSurvey& node) {
  if (node.state() == NodeSurvey::UP && node.is_draining()) return "drain";
  constexpr std::array names{"up", "silent", "left", "dead"};
  return NodeSurvey::State_IsValid(node.state()) ? names.at(node.state()) : "unknown";
}

/// A table's namespace and name.
using FullName = std::pair<std::string, std::string>;

FullName full_name(const NodeSurvey::Table& table) { return {table.name_space(), table.name()}; }
const std::string& full_name(const NodeSurvey::Service& service) { return service.name(); }

template <class Entry>
const Entry& find_by_name(const google::protobuf::RepeatedPtrField<Entry>& all,
                          const Entry& entry) {
  const auto found = std::find_if(all.begin(), all.end(), [&](const Entry& candidate) {
    return full_name(candidate) == full_name(entry);
  });
  return found == all.end() ? Entry::default_instance() : *found;
}

struct CallTotals {
  explicit CallTotals(const NodeSurvey& node) {
    for (const NodeSurvey::Calls& entry : node.calls()) {
      calls += entry.count();
      failures += entry.status() == "ok" ? 0 : entry.count();
      bytes += entry.bytes();
    }
    for (const NodeSurvey::Latencies& entry : node.latencies()) {
      for (int i = 0;
           i < entry.buckets_size() && !entry.call().ends_with("barrier") && entry.call() != "step";
           ++i)
        buckets[i] += entry.buckets(i);
    }
  }

  std::uint64_t calls = 0;
  std::uint64_t failures = 0;
  std::uint64_t bytes = 0;
  std::map<int, std::uint64_t> buckets;
};

/// Estimates a latency quantile in seconds, interpolating linearly within a histogram bucket.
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
    buckets[bucket] = counter_delta(earlier.buckets[bucket], count);
  return {.node = now.node(),
          .state = state_of(now),
          .calls = counter_delta(earlier.calls, later.calls) / seconds,
          .failures = counter_delta(earlier.failures, later.failures) / seconds,
          .bytes = counter_delta(earlier.bytes, later.bytes) / seconds,
          .p50_seconds = quantile(buckets, 0.5),
          .p99_seconds = quantile(buckets, 0.99),
          .open_requests = now.waiting() + now.under_way(),
          .retries = now.retries(),
          .name_space = now.name_space()};
}

Load load_of(const NodeSurvey& before, const NodeSurvey& now, double seconds,
             std::map<FullName, Load>& tables) {
  Load shard{fmt::format("{} (shard {})", now.node(), now.shard()), state_of(now)};
  shard.partitions = now.partitions();
  shard.primaries.assign(now.primaries().begin(), now.primaries().end());
  shard.backups.assign(now.backups().begin(), now.backups().end());
  for (const NodeSurvey::Table& later : now.tables()) {
    const NodeSurvey::Table& earlier = find_by_name(before.tables(), later);
    const Load first{.name = later.name(), .name_space = later.name_space()};
    for (Load* load : {&shard, &tables.try_emplace(full_name(later), first).first->second}) {
      load->requests += counter_delta(earlier.requests(), later.requests()) / seconds;
      load->keys += counter_delta(earlier.keys(), later.keys()) / seconds;
      load->bytes += counter_delta(earlier.moved_bytes(), later.moved_bytes()) / seconds;
      const auto rate = [&](auto count) {
        return counter_delta((earlier.counts().*count)(), (later.counts().*count)()) / seconds;
      };
      load->lookups += rate(&wire::RowCounts::lookups);
      load->hits += rate(&wire::RowCounts::hits);
      load->admissions += rate(&wire::RowCounts::admissions);
      load->refusals += rate(&wire::RowCounts::refusals);
      load->evictions += rate(&wire::RowCounts::evictions);
      load->rows += later.rows();
      load->stored_bytes += later.stored_bytes();
    }
  }
  for (const NodeSurvey::Service& later : now.services()) {
    const NodeSurvey::Service& earlier = find_by_name(before.services(), later);
    shard.requests += counter_delta(earlier.requests(), later.requests()) / seconds;
    shard.keys += counter_delta(earlier.keys(), later.keys()) / seconds;
  }
  return shard;
}

void find_hottest(Activity& activity) {
  double total = 0;
  for (const Load& shard : activity.shards) total += shard.work_rate();
  if (total == 0) return;
  const auto hottest = std::ranges::max_element(activity.shards, {}, &Load::work_rate);
  activity.hottest = hottest - activity.shards.begin();
  activity.hottest_share = hottest->work_rate() / total;
}

}  // namespace

Activity compare(const wire::Survey& before, const wire::Survey& now) {
  const double seconds = std::max(counter_delta(before.uptime_ns(), now.uptime_ns()), 1.0) / 1e9;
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
  std::map<FullName, Load> tables;
  for (const NodeSurvey& node : now.nodes()) {
    const NodeSurvey& then = earlier[{node.node(), node.shard()}];
    const double delay = std::min(
        counter_delta(then.barrier_delay_ns(), node.barrier_delay_ns()) / 1e9 / seconds, 1.0);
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

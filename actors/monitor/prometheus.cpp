#include <fmt/format.h>

#include <cmath>
#include <map>

#include "actors/monitor/metrics_endpoint.hpp"

namespace shardwire {
namespace {

/// `value` is printable already, so only these two characters need escaping.
std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char c : value) {
    if (c == '\\' || c == '"') text += '\\';
    text += c;
  }
  return text + '"';
}

/// Prometheus treats an empty label as absent, so the default namespace gets none.
std::string and_namespace(const std::string& labels, const std::string& name_space) {
  return name_space.empty() ? labels : labels + "," + label("namespace", name_space);
}

double in_seconds(std::uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

/// Keeps each metric's samples together, as the Prometheus format requires.
class Page {
 public:
  /// A name that ends in "_total" makes a counter, and any other a gauge.
  void add(std::string_view name, std::string_view help, const std::string& labels, auto value) {
    family(name, name.ends_with("_total") ? "counter" : "gauge", help) +=
        fmt::format("shardwire_{}{{{}}} {}\n", name, labels, value);
  }

  void add_latencies(const std::string& labels, const NodeMetrics::Latencies& latencies) {
    constexpr std::string_view name = "call_duration_seconds";
    std::string& text = family(name, "histogram", "How long calls took.");
    std::uint64_t count = 0;
    for (int i = 0; i < latencies.buckets_size(); ++i) {
      const bool is_last = i + 1 == latencies.buckets_size();
      text += fmt::format("shardwire_{}_bucket{{{},le=\"{}\"}} {}\n", name, labels,
                          is_last ? "+Inf" : fmt::to_string(std::ldexp(1.0, i) / 1e6),
                          count += latencies.buckets(i));
    }
    text +=
        fmt::format("shardwire_{}_sum{{{}}} {}\n", name, labels, in_seconds(latencies.total_ns()));
    text += fmt::format("shardwire_{}_count{{{}}} {}\n", name, labels, count);
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, text] : families_) all += text;
    return all;
  }

 private:
  std::string& family(std::string_view name, std::string_view type, std::string_view help) {
    std::string& text = families_[name];
    if (text.empty())
      text = fmt::format("# HELP shardwire_{0} {1}\n# TYPE shardwire_{0} {2}\n", name, help, type);
    return text;
  }

  std::map<std::string_view, std::string> families_;
};

void add_calls(Page& page, const std::string& node_labels, const NodeMetrics& node) {
  for (const auto& entry : node.calls()) {
    const std::string labels =
        fmt::format("{},{},{},{}", node_labels, label("call", entry.call()),
                    label("target", entry.target()), label("status", entry.status()));
    page.add("calls_total", "Calls that have ended.", labels, entry.count());
    page.add("call_bytes_total", "Bytes that calls gave and got.", labels, entry.bytes());
  }
  for (const auto& entry : node.latencies())
    page.add_latencies(node_labels + "," + label("call", entry.call()), entry);
}

void add_shard_state(Page& page, const std::string& node_labels, const NodeMetrics& node) {
  for (const auto& entry : node.tables()) {
    const std::string labels =
        and_namespace(node_labels, entry.name_space()) + "," + label("table", entry.name());
    page.add("table_rows", "Rows that a shard holds.", labels, entry.rows());
    page.add("table_stored_bytes", "Bytes of a shard's rows and optimizer state.", labels,
             entry.stored_bytes());
    page.add("table_requests_total", "Chunks of calls that a shard has served.", labels,
             entry.requests());
    page.add("table_keys_total", "Keys in those chunks.", labels, entry.keys());
    page.add("table_moved_bytes_total", "Bytes of keys and rows in and out.", labels,
             entry.moved_bytes());
    const wire::RowCounts& counts = entry.counts();
    page.add("table_lookups_total", "Keys in pulls that may create rows.", labels,
             counts.lookups());
    page.add("table_hits_total", "Those of them that had a row.", labels, counts.hits());
    page.add("table_admissions_total", "Rows created.", labels, counts.admissions());
    page.add("table_refusals_total", "Gradients dropped because their key was not admitted.",
             labels, counts.refusals());
    page.add("table_evictions_total", "Rows evicted.", labels, counts.evictions());
  }
  for (const auto& entry : node.services()) {
    const std::string labels = node_labels + "," + label("service", entry.name());
    page.add("service_requests_total", "Calls of a service's handler.", labels, entry.requests());
    page.add("service_keys_total", "Keys in those calls.", labels, entry.keys());
  }
}

void add_node(Page& page, const NodeMetrics& node) {
  const std::string name = and_namespace(label("node", node.node()), node.name_space());
  const std::string node_labels =
      node.has_shard() ? name + "," + label("shard", fmt::to_string(node.shard())) : name;
  page.add("up", "Whether a node or a shard answered.", node_labels,
           node.state() == NodeMetrics::UP ? 1 : 0);
  for (const auto& [queue, depth] :
       {std::pair("waiting", node.waiting()), std::pair("under_way", node.under_way()),
        std::pair("unanswered", node.unanswered())}) {
    page.add("queued_requests", "Requests that are open.",
             node_labels + "," + label("queue", queue), depth);
  }
  add_calls(page, node_labels, node);
  add_shard_state(page, node_labels, node);
  if (node.has_shard()) {
    page.add("partitions", "Partitions that a shard owns.", node_labels, node.partitions());
    page.add("primaries", "With replicas, the shards that it serves.", node_labels,
             node.primaries_size());
    page.add("backups", "With replicas, the shards that it backs up.", node_labels,
             node.backups_size());
    page.add("draining", "Whether a shard's server is being drained.", node_labels,
             node.is_draining() ? 1 : 0);
  }
  if (node.shard() != 0) return;
  page.add("retries_total", "Requests sent again over a new link.", name, node.retries());
  page.add("links_down_total", "Links that have broken or were closed by the peer.", name,
           node.broken_links());
  page.add("dropped_events_total", "Events that hooks were too slow for.", name,
           node.dropped_events());
  page.add("barrier_delay_seconds_total", "Time for which only this node was missing at barriers.",
           name, in_seconds(node.barrier_delay_ns()));
}

}  // namespace

std::string to_prometheus_text(const MetricsSnapshot& snapshot) {
  Page page;
  page.add("healthy", "Whether all nodes have joined and answer.", "",
           snapshot.troubles().empty() ? 1 : 0);
  page.add("barrier_wait_seconds", "Age of the oldest open barrier.", "",
           snapshot.barriers().empty() ? 0 : in_seconds(snapshot.barriers(0).waited_ns()));
  page.add("routing_epoch", "Rises with each move of rows.", "", snapshot.routing_epoch());
  page.add("partitions_to_move", "Partitions that have yet to change owners.", "",
           snapshot.partitions_to_move());
  page.add("moved_rows_total", "Rows that have changed owners.", "", snapshot.moved_rows());
  page.add("missing_copies", "Copies that shards lack.", "", snapshot.missing_copies());
  page.add("copies_in_progress", "Shards that are being copied or handed over.", "",
           snapshot.copies_in_progress());
  page.add("failovers_total", "Times that a shard's primary has failed.", "", snapshot.failovers());
  page.add("scheduler_restarts_total",
           "Times that the scheduler has gone on from its state folder.", "",
           snapshot.scheduler_restarts());
  if (snapshot.has_unsaved_ns())
    page.add("automatic_save_age_seconds",
             "Age of the oldest change that the automatic checkpoints may lack.", "",
             in_seconds(snapshot.unsaved_ns()));
  for (const MetricsSnapshot::Team& team : snapshot.teams())
    page.add("steps_total", "Steps that a team has taken.",
             and_namespace(label("team", team.name()), team.name_space()), team.steps());
  for (const NodeMetrics& node : snapshot.nodes()) add_node(page, node);
  return page.text();
}

}  // namespace shardwire

#include "report.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace shardwire::bench {
namespace {

using Json = nlohmann::ordered_json;

const char* name_of(Operation operation) {
  return operation == Operation::pull ? "pull" : "update";
}
const char* name_of(KeyChoice keys) { return keys == KeyChoice::uniform ? "uniform" : "zipf"; }

std::string variation_of(const Workload& workload) {
  if (workload.in_flight > 1) return fmt::format("{} in flight", workload.in_flight);
  if (workload.plain_span) return "plain span";
  return workload.keys == KeyChoice::zipf ? "zipf keys" : "";
}

constexpr const char* call_heading = "way       call     rows  dim  variation    ";

std::string call_columns(const Measurement& result) {
  return fmt::format(
      "{:<10}{:<7}{:>6}{:>5}  {:<13}", result.way, name_of(result.workload.operation),
      result.workload.batch, result.dim,
      result.shards > 1 ? fmt::format("{} shards", result.shards) : variation_of(result.workload));
}

std::string broker_cost_table(const Report& report) {
  std::string text;
  for (const Measurement& result : report.calls) {
    if (!result.broker_cost) continue;
    text += fmt::format("{}{:>13.0f}{:>15.1f}{:>15.2f}\n", call_columns(result),
                        result.broker_cost->copied_bytes, result.broker_cost->work_requests,
                        result.broker_cost->registrations);
  }
  if (text.empty()) return text;
  return fmt::format(
      "\nWhat the brokers do for each call.\n\n{} bytes copied  work requests  registrations\n{}",
      call_heading, text);
}

Json to_json(const Timing& timing) {
  return {{"median_us", timing.median_us}, {"p99_us", timing.p99_us}};
}

}  // namespace

std::string as_table(const Report& report) {
  std::string text = fmt::format(
      "{} rows, {} alternating pairs of turns. Microseconds per call.\n\n"
      "{}    median       p99  baseline    median       p99  ratio{}\n",
      report.rows, report.pairs, call_heading,
      report.peer.empty() ? "" : fmt::format("{:>10}", report.peer));
  for (const Measurement& result : report.calls) {
    text += fmt::format("{}{:>10.2f}{:>10.2f}  {:<8}{:>10.2f}{:>10.2f}{:>7.2f}{}\n",
                        call_columns(result), result.ours.median_us, result.ours.p99_us,
                        result.baseline_name, result.baseline.median_us, result.baseline.p99_us,
                        result.ratio,
                        result.peer ? fmt::format("{:>10.2f}", result.peer->median_us) : "");
  }
  text += broker_cost_table(report);
  if (report.growth.empty()) return text;
  text += "\nway        dim  bytes beyond each row  longest call while growing, ms  bare, ms\n";
  for (const auto& [way, dim, growth] : report.growth) {
    text += fmt::format("{:<10}{:>4}{:>23.1f}{:>32.2f}{:>10.2f}\n", way, dim, growth.overhead_bytes,
                        growth.longest_call_ms, growth.longest_bare_ms);
  }
  return text;
}

std::string as_json(const Report& report) {
  Json json{{"rows", report.rows}, {"pairs", report.pairs}};
  for (const Measurement& result : report.calls) {
    Json& call = json["calls"].emplace_back(Json{{"way", result.way},
                                                 {"call", name_of(result.workload.operation)},
                                                 {"batch", result.workload.batch},
                                                 {"dim", result.dim},
                                                 {"shards", result.shards},
                                                 {"keys", name_of(result.workload.keys)},
                                                 {"in_flight", result.workload.in_flight},
                                                 {"plain_span", result.workload.plain_span},
                                                 {"shardwire", to_json(result.ours)},
                                                 {"baseline_name", result.baseline_name},
                                                 {"baseline", to_json(result.baseline)},
                                                 {"ratio", result.ratio}});
    if (result.broker_cost) {
      call["per_call"] = {{"copied_bytes", result.broker_cost->copied_bytes},
                          {"work_requests", result.broker_cost->work_requests},
                          {"registrations", result.broker_cost->registrations}};
    }
    if (result.peer) call[report.peer] = to_json(*result.peer);
  }
  for (const auto& [way, dim, growth] : report.growth) {
    json["growth"].push_back({{"way", way},
                              {"dim", dim},
                              {"overhead_bytes_per_row", growth.overhead_bytes},
                              {"longest_call_ms", growth.longest_call_ms},
                              {"longest_bare_ms", growth.longest_bare_ms}});
  }
  return json.dump(2) + "\n";
}

}  // namespace shardwire::bench

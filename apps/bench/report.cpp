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

std::string call_columns(const Measurement& it) {
  return fmt::format("{:<10}{:<7}{:>6}{:>5}  {:<13}", it.way, name_of(it.workload.operation),
                     it.workload.batch, it.dim, variation_of(it.workload));
}

std::string effort_table(const Report& report) {
  std::string text;
  for (const Measurement& it : report.calls) {
    if (!it.effort) continue;
    text +=
        fmt::format("{}{:>13.0f}{:>15.1f}{:>15.2f}\n", call_columns(it), it.effort->copied_bytes,
                    it.effort->work_requests, it.effort->registrations);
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
  for (const Measurement& it : report.calls) {
    text += fmt::format("{}{:>10.2f}{:>10.2f}  {:<8}{:>10.2f}{:>10.2f}{:>7.2f}{}\n",
                        call_columns(it), it.ours.median_us, it.ours.p99_us, it.baseline_name,
                        it.baseline.median_us, it.baseline.p99_us, it.ratio,
                        it.peer ? fmt::format("{:>10.2f}", it.peer->median_us) : "");
  }
  text += effort_table(report);
  if (report.growth.empty()) return text;
  text += "\nway        dim  bytes beyond each row  longest call while growing, ms\n";
  for (const auto& [way, dim, growth] : report.growth) {
    text += fmt::format("{:<10}{:>4}{:>23.1f}{:>32.2f}\n", way, dim, growth.overhead_bytes,
                        growth.longest_call_ms);
  }
  return text;
}

std::string as_json(const Report& report) {
  Json json{{"rows", report.rows}, {"pairs", report.pairs}};
  for (const Measurement& it : report.calls) {
    Json& call = json["calls"].emplace_back(Json{{"way", it.way},
                                                 {"call", name_of(it.workload.operation)},
                                                 {"batch", it.workload.batch},
                                                 {"dim", it.dim},
                                                 {"keys", name_of(it.workload.keys)},
                                                 {"in_flight", it.workload.in_flight},
                                                 {"plain_span", it.workload.plain_span},
                                                 {"shardwire", to_json(it.ours)},
                                                 {"baseline_name", it.baseline_name},
                                                 {"baseline", to_json(it.baseline)},
                                                 {"ratio", it.ratio}});
    if (it.effort) {
      call["per_call"] = {{"copied_bytes", it.effort->copied_bytes},
                          {"work_requests", it.effort->work_requests},
                          {"registrations", it.effort->registrations}};
    }
    if (it.peer) call[report.peer] = to_json(*it.peer);
  }
  for (const auto& [way, dim, growth] : report.growth) {
    json["growth"].push_back({{"way", way},
                              {"dim", dim},
                              {"overhead_bytes_per_row", growth.overhead_bytes},
                              {"longest_call_ms", growth.longest_call_ms}});
  }
  return json.dump(2) + "\n";
}

}  // namespace shardwire::bench

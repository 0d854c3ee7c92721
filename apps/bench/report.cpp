#include "report.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace shardwire::bench {
namespace {

using Json = nlohmann::ordered_json;

const char* name_of(Way way) { return way == Way::tcp ? "tcp" : "embedded"; }
const char* name_of(Operation operation) {
  return operation == Operation::pull ? "pull" : "update";
}
const char* name_of(KeyChoice keys) { return keys == KeyChoice::uniform ? "uniform" : "zipf"; }

Json to_json(const Timing& timing) {
  return {{"median_us", timing.median_us}, {"p99_us", timing.p99_us}};
}

}  // namespace

std::string as_table(const Report& report) {
  std::string text = fmt::format(
      "{} rows, {} alternating pairs of turns. Microseconds per call.\n\n"
      "way       call     rows  dim  keys     in flight    median       p99      bare  bare p99  "
      "ratio{}\n",
      report.rows, report.pairs, report.peer.empty() ? "" : fmt::format("{:>10}", report.peer));
  for (const Measurement& it : report.calls) {
    text += fmt::format(
        "{:<10}{:<7}{:>6}{:>5}  {:<9}{:>9}{:>10.2f}{:>10.2f}{:>10.2f}{:>10.2f}{:>7.2f}{}\n",
        name_of(it.way), name_of(it.workload.operation), it.workload.batch, it.dim,
        name_of(it.workload.keys), it.workload.in_flight, it.ours.median_us, it.ours.p99_us,
        it.bare.median_us, it.bare.p99_us, it.ratio,
        it.peer ? fmt::format("{:>10.2f}", it.peer->median_us) : "");
  }
  text += "\nway        dim  bytes beyond each row  longest call while growing, ms\n";
  for (const auto& [way, dim, growth] : report.growth) {
    text += fmt::format("{:<10}{:>4}{:>23.1f}{:>32.2f}\n", name_of(way), dim, growth.overhead_bytes,
                        growth.longest_call_ms);
  }
  return text;
}

std::string as_json(const Report& report) {
  Json json{{"rows", report.rows}, {"pairs", report.pairs}};
  for (const Measurement& it : report.calls) {
    Json& call = json["calls"].emplace_back(Json{{"way", name_of(it.way)},
                                                 {"call", name_of(it.workload.operation)},
                                                 {"batch", it.workload.batch},
                                                 {"dim", it.dim},
                                                 {"keys", name_of(it.workload.keys)},
                                                 {"in_flight", it.workload.in_flight},
                                                 {"shardwire", to_json(it.ours)},
                                                 {"bare", to_json(it.bare)},
                                                 {"ratio", it.ratio}});
    if (it.peer) call[report.peer] = to_json(*it.peer);
  }
  for (const auto& [way, dim, growth] : report.growth) {
    json["growth"].push_back({{"way", name_of(way)},
                              {"dim", dim},
                              {"overhead_bytes_per_row", growth.overhead_bytes},
                              {"longest_call_ms", growth.longest_call_ms}});
  }
  return json.dump(2) + "\n";
}

}  // namespace shardwire::bench

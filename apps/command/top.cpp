#include <shardwire/broker/address.hpp>

#include <fmt/format.h>
#include <httplib.h>
#include <nlohmann/json.hpp>
#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

#include "activity.hpp"
#include "commands.hpp"

namespace shardwire::command {
namespace {

using Json = nlohmann::ordered_json;

/// Escapes bytes that an HTTP header cannot carry. The metrics endpoint decodes them.
std::string percent_encoded(std::string_view token) {
  std::string encoded;
  for (const unsigned char byte : token) {
    const bool is_plain = byte > ' ' && byte <= '~' && byte != '%';
    encoded += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

/// The job's token may be the key to encrypted links, so it is sent only if the endpoint asks for
/// it.
httplib::Result get_survey(httplib::Client& client) {
  httplib::Result response = client.Get("/survey");
  if (!response || response->status != 401) return response;
  const char* token = std::getenv("SHARDWIRE_READ_TOKEN");
  if ((token == nullptr || *token == '\0') && response->body.starts_with("give the job's token"))
    token = std::getenv("SHARDWIRE_TOKEN");
  if (token == nullptr) return response;
  client.set_bearer_token_auth(percent_encoded(token));
  return client.Get("/survey");
}

Result<wire::Survey> fetch_snapshot(const Address& address) {
  const bool is_https = address.scheme == "https";
  const std::string where = to_string(address);
  httplib::Client client =
      is_https ? httplib::Client(where) : httplib::Client(address.host, address.port);
  client.set_connection_timeout(5);
  const httplib::Result response = get_survey(client);
  if (response.error() == httplib::Error::SSLServerVerification)
    return Status(Code::refused,
                  "the certificate of " + where +
                      " is not for that name, or not trusted; SSL_CERT_FILE names those to trust");
  if (!response)
    return Status(
        Code::unreachable,
        "no job serves metrics at " + where +
            "; start one with --metrics, and write https:// only if it has a certificate");
  if (response->status == 401)
    return Status(Code::refused,
                  where +
                      " wants the job's token; set SHARDWIRE_TOKEN to it, or SHARDWIRE_READ_TOKEN. "
                      "With `encrypt`, only the second works over plain HTTP");
  wire::Survey snapshot;
  if (response->status == 200 && snapshot.ParseFromString(response->body) &&
      snapshot.nodes_size() != 0)
    return snapshot;
  return Status(Code::protocol_error, where + " is not a job's metrics endpoint");
}

/// Formats a number with an SI suffix, such as "12.3k".
std::string brief(double number) {
  const char* unit = "";
  for (const char* next : {"k", "M", "G", "T"}) {
    if (number < 999.5) break;
    number /= 1000;
    unit = next;
  }
  return fmt::format("{:.3g}{}", number, unit);
}

std::string brief(std::uint64_t number) { return brief(static_cast<double>(number)); }

std::string brief_time(double seconds) {
  if (seconds == 0) return "-";
  if (seconds < 0.9995e-3) return fmt::format("{:.3g}us", seconds * 1e6);
  return seconds < 0.9995 ? fmt::format("{:.3g}ms", seconds * 1e3)
                          : fmt::format("{:.1f}s", seconds);
}

class Screen {
 public:
  /// Each list shows at most `most_rows` rows.
  Screen(bool in_colour, std::size_t most_rows) : in_colour_(in_colour), most_rows_(most_rows) {}

  std::string draw(Activity activity) {
    headline(activity);
    const auto is_late = [&](const WorkerActivity& worker) {
      return std::ranges::count(activity.late, worker.node) != 0;
    };
    std::ranges::stable_partition(activity.workers, is_late);
    list(
        "WORKER                STATE   CALLS/S FAILS/S BYTES/S     P50     P99  OPEN RETRIES DELAY",
        activity.workers, [&](const WorkerActivity& worker) {
          line(fmt::format("{:<22}{:<7}{:>8}{:>8}{:>8}{:>8}{:>8}{:>6}{:>8}{:>5.0f}%{}{}",
                           worker.node, worker.state, brief(worker.calls), brief(worker.failures),
                           brief(worker.bytes), brief_time(worker.p50_seconds),
                           brief_time(worker.p99_seconds), worker.open_requests, worker.retries,
                           100 * worker.barrier_delay, is_late(worker) ? "  late" : "",
                           in_namespace(worker.name_space)),
               is_late(worker) || worker.state == "silent" || worker.state == "dead" ? warning
                                                                                     : plain);
        });
    std::ranges::stable_sort(activity.shards, std::greater(), &Load::work_rate);
    list("SHARD                 STATE    REQS/S  KEYS/S BYTES/S    ROWS  STORED PARTITIONS",
         activity.shards, [&](const Load& shard) {
           const bool is_hottest =
               activity.hottest && activity.shards.size() > 1 && &shard == activity.shards.data();
           line(fmt::format("{:<22}{:<7}{}{:>11}{}{}", shard.name, shard.state, columns(shard),
                            shard.partitions, copies_on(shard), is_hottest ? "  hottest" : ""),
                is_hottest || shard.state != "up" ? warning : plain);
         });
    std::ranges::stable_sort(activity.tables, std::greater(), &Load::work_rate);
    list(
        "TABLE                          REQS/S  KEYS/S BYTES/S    ROWS  STORED  HITS ADMIT/S "
        "REFUSE/S EVICT/S",
        activity.tables, [&](const Load& load) {
          const std::string hits =
              load.lookups == 0 ? "-" : fmt::format("{:.0f}%", 100 * load.hits / load.lookups);
          line(fmt::format("{:<28} {}{:>6}{:>8}{:>9}{:>8}{}", load.name, columns(load), hits,
                           brief(load.admissions), brief(load.refusals), brief(load.evictions),
                           in_namespace(load.name_space)));
        });
    return std::exchange(text_, {});
  }

 private:
  static constexpr int plain = 0;
  static constexpr int bold = 1;
  static constexpr int warning = 33;

  static std::string in_namespace(const std::string& name) {
    return name.empty() ? "" : "  in " + name;
  }

  static std::string copies_on(const Load& shard) {
    const auto others = [&](std::string_view role, std::vector<std::string> names) {
      if (role == "serves") std::erase(names, shard.name);
      return names.empty() ? "" : fmt::format("  {} {}", role, fmt::join(names, ", "));
    };
    return others("serves", shard.primaries) + others("backs up", shard.backups);
  }

  static std::string columns(const Load& load) {
    return fmt::format("{:>8}{:>8}{:>8}{:>8}{:>8}", brief(load.requests), brief(load.keys),
                       brief(load.bytes), brief(load.rows), brief(load.stored_bytes));
  }

  void line(const std::string& text, int style = plain) {
    text_ += in_colour_ && style != plain ? fmt::format("\x1b[{}m{}\x1b[0m\n", style, text)
                                          : text + "\n";
  }

  void headline(const Activity& activity) {
    const wire::Survey& now = activity.now;
    line(fmt::format("Up for {} s, {}", now.uptime_ns() / 1'000'000'000,
                     now.troubles().empty() ? "healthy" : "unhealthy"),
         bold);
    for (const std::string& trouble : now.troubles()) line(trouble, warning);
    if (now.replicas() > 1) {
      line(fmt::format("Replicas: {}. Copies missing: {}, in progress: {}. Failovers so far: {}",
                       now.replicas(), now.missing_copies(), now.copies_in_progress(),
                       now.failovers()));
    }
    if (now.partitions_to_move() != 0) {
      line(fmt::format("Moving rows: {} partitions are left, and {} rows have moved in all",
                       now.partitions_to_move(), brief(now.moved_rows())));
    }
    if (activity.hottest) {
      line(fmt::format("Hottest shard: {}, with {:.0f}% of the load",
                       activity.shards[*activity.hottest].name, 100 * activity.hottest_share));
    }
    const auto shown =
        std::span(activity.late).first(std::min<std::size_t>(activity.late.size(), 6));
    line(fmt::format("Late for barriers: {}{}",
                     shown.empty() ? "nobody" : fmt::to_string(fmt::join(shown, ", ")),
                     shown.size() < activity.late.size() ? " and more" : ""));
    if (now.barriers().empty()) return;
    const wire::Survey::Barrier& oldest = now.barriers(0);
    line(fmt::format("Barrier \"{}\": {} of {} have come, the first {} ago", oldest.name(),
                     oldest.entered(), oldest.expected(),
                     brief_time(static_cast<double>(oldest.waited_ns()) / 1e9)));
  }

  void list(const std::string& heading, const auto& rows, const auto& draw_row) {
    if (rows.empty()) return;
    line("");
    line(heading, bold);
    std::ranges::for_each(std::span(rows).first(std::min(rows.size(), most_rows_)), draw_row);
    if (rows.size() > most_rows_) line(fmt::format("and {} more", rows.size() - most_rows_));
  }

  bool in_colour_;
  std::size_t most_rows_;
  std::string text_;
};

Json json_of(const Load& load) {
  Json json{{"name", load.name},
            {"requests_per_second", load.requests},
            {"keys_per_second", load.keys},
            {"bytes_per_second", load.bytes},
            {"rows", load.rows},
            {"stored_bytes", load.stored_bytes},
            {"hit_rate", load.lookups == 0 ? Json() : Json(load.hits / load.lookups)},
            {"admissions_per_second", load.admissions},
            {"refusals_per_second", load.refusals},
            {"evictions_per_second", load.evictions}};
  if (!load.state.empty())
    json.update({{"state", load.state},
                 {"partitions", load.partitions},
                 {"primaries", load.primaries},
                 {"backups", load.backups}});
  if (load.state.empty()) json["namespace"] = load.name_space;
  return json;
}

Json json_of(const Activity& activity) {
  const wire::Survey& now = activity.now;
  Json json{
      {"uptime_seconds", static_cast<double>(now.uptime_ns()) / 1e9},
      {"troubles", now.troubles()},
      {"hottest_shard", activity.hottest ? Json(activity.shards[*activity.hottest].name) : Json()},
      {"late", activity.late},
      {"routing_epoch", now.routing_epoch()},
      {"partitions_to_move", now.partitions_to_move()},
      {"moved_rows", now.moved_rows()},
      {"replicas", now.replicas()},
      {"missing_copies", now.missing_copies()},
      {"copies_in_progress", now.copies_in_progress()},
      {"failovers", now.failovers()}};
  for (const char* list : {"barriers", "workers", "shards", "tables"}) json[list] = Json::array();
  for (const wire::Survey::Barrier& barrier : now.barriers()) {
    json["barriers"].push_back({{"name", barrier.name()},
                                {"namespace", barrier.name_space()},
                                {"waited_seconds", static_cast<double>(barrier.waited_ns()) / 1e9},
                                {"entered", barrier.entered()},
                                {"expected", barrier.expected()},
                                {"missing", barrier.late()}});
  }
  for (const WorkerActivity& worker : activity.workers) {
    json["workers"].push_back({{"name", worker.node},
                               {"state", worker.state},
                               {"namespace", worker.name_space},
                               {"calls_per_second", worker.calls},
                               {"failures_per_second", worker.failures},
                               {"bytes_per_second", worker.bytes},
                               {"p50_seconds", worker.p50_seconds},
                               {"p99_seconds", worker.p99_seconds},
                               {"open_requests", worker.open_requests},
                               {"retries", worker.retries},
                               {"barrier_delay_share", worker.barrier_delay}});
  }
  for (const Load& load : activity.shards) json["shards"].push_back(json_of(load));
  for (const Load& load : activity.tables) json["tables"].push_back(json_of(load));
  return json;
}

std::string render(const Activity& activity, const TopOptions& options) {
  if (options.json) return json_of(activity).dump() + "\n";
  winsize size{};
  const bool is_terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0;
  if (!is_terminal || options.once) return Screen(is_terminal, -1).draw(activity);
  constexpr int other_lines = 15;
  return "\x1b[H\x1b[J" + Screen(true, std::max((size.ws_row - other_lines) / 3, 3)).draw(activity);
}

}  // namespace

int top(const TopOptions& options) {
  const Address address = parse_address(options.address).value();
  wire::Survey before = fetch_snapshot(address).value();
  do {
    std::this_thread::sleep_for(std::chrono::duration<double>(options.interval_seconds));
    const Result<wire::Survey> now = fetch_snapshot(address);
    if (!options.once && now.status().code() == Code::unreachable) {
      fmt::print(stderr, "shardwire: the job has ended, or cannot be reached\n");
      return 0;
    }
    fmt::print("{}", render(compare(before, now.value()), options));
    std::fflush(stdout);
    before = now.value();
  } while (!options.once);
  return 0;
}

}  // namespace shardwire::command

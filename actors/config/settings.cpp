#include "actors/config/settings.hpp"

#include <shardwire/broker/address.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <numeric>
#include <variant>

#include "actors/config/variables.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/schema/definition.hpp"
#include "storage/schema/overloaded.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {
namespace {

using Milliseconds = std::chrono::milliseconds;

template <class T>
using Field = std::optional<T> Settings::*;

struct Declaration {
  std::string_view name;
  std::variant<Field<std::string>, Field<bool>, Field<int>, Field<std::size_t>, Field<Milliseconds>>
      field;
  std::string_view default_text;
  std::string_view help;
  // The valid values: a number's bounds, or a string's greatest length or its choices written as
  // "|a|b|".
  double least = 0;
  double most = 0;
  std::string_view choices{};
  Status (*check_text)(const std::string&) = nullptr;  // Any further rule for a string.
};

Status check_address(const std::string& text) {
  return text.empty() ? Status() : parse_address(text).status();
}

// An automatic checkpoint names a table NAMESPACE/TABLE.
Status check_namespace(const std::string& text) {
  if (text.find('/') == std::string::npos) return {};
  return failure(Code::invalid_argument, "{:?} must not contain a slash", text);
}

Status check_is_no_switch(const std::string& text) {
  if (text != "true" && text != "false" && text != "1" && text != "0") return {};
  return failure(Code::invalid_argument, "it takes a folder's name, not {}", text);
}

constexpr Declaration address_setting(std::string_view name, Field<std::string> field,
                                      std::string_view default_text, std::string_view help) {
  return {name, field, default_text, help, 0, 0, {}, check_address};
}

constexpr double year_seconds = 365.0 * 24 * 60 * 60;

constexpr std::array declarations{
    address_setting("scheduler", &Settings::scheduler, "", "The scheduler's HOST:PORT"),
    address_setting("listen", &Settings::listen, "127.0.0.1:0",
                    "The HOST:PORT to bind. Port 0 picks a free port. Shard i binds PORT + i"),
    Declaration{"advertise", &Settings::advertise, "",
                "The HOST or HOST:PORT at which workers reach this server, if not the bound one"},
    Declaration{"port", &Settings::port, "0",
                "The scheduler's port under torchrun, mpirun or srun. 0 derives it from the job id",
                0, 65'535},
    Declaration{"token", &Settings::token, "", "The secret that admits nodes to the job"},
    Declaration{"read-token", &Settings::read_token, "",
                "A second secret, which admits only mirrors and monitoring"},
    Declaration{"encrypt", &Settings::encrypt, "false",
                "Wrap every TCP link in TLS 1.3, keyed by the token. All nodes need it"},
    Declaration{"insecure", &Settings::insecure, "false",
                "Allow other hosts to connect without a token"},
    Declaration{"transport", &Settings::transport, "auto",
                "The transport for rows: auto, tcp, shm, rdma, or custom for the program's own", 0,
                0, "|auto|tcp|shm|rdma|custom|"},
    Declaration{"rdma-device", &Settings::rdma_device, "",
                "The RDMA device, as NAME or NAME:PORT, if not the first that works. Give a "
                "comma-separated list to spread links over several"},
    Declaration{"rdma-traffic-class", &Settings::rdma_traffic_class, "0",
                "The traffic class of outgoing RDMA links. 0 keeps the host's default", 0, 255},
    Declaration{"servers", &Settings::servers, "1", "How many servers the job has", 0,
                max_partitions},
    Declaration{"workers", &Settings::workers, "0",
                "How many workers the job has. 0 lets workers join and leave at any time", 0,
                max_workers},
    Declaration{"replicas", &Settings::replicas, "1",
                "How many copies each row has, on different servers. With more than 1, a server's "
                "death loses nothing",
                1, 8},
    Declaration{"shards", &Settings::shards, "1", "Shards on each server, one thread each", 1, 256},
    Declaration{"partitions", &Settings::partitions, "1024",
                "How many partitions keys map to. At least the job's number of shards", 1,
                max_partitions},
    Declaration{"data-dir", &Settings::data_dir, "",
                "The folder in which a server stores file-backed tables"},
    Declaration{"memory-limit", &Settings::memory_limit, "0",
                "Bytes that one server's tables may take. 0 lets them grow until its cgroup or its "
                "host is nearly out of memory",
                0, 0x1p50},
    Declaration{"rank", &Settings::rank, "", "The rank to ask for, if not the lowest free one", 0,
                max_workers - 1},
    Declaration{"add", &Settings::add, "false",
                "Join a job that has all its servers, and take a share of its rows"},
    Declaration{
        "namespace",
        &Settings::name_space,
        "",
        "Keeps a worker's tables, barriers and saves apart from other clients' of a cluster",
        0,
        max_name_bytes,
        {},
        check_namespace},
    Declaration{"team", &Settings::team, "",
                "Joins a standing cluster as one of a launcher's workers, in place of the last "
                "team of this name",
                0, max_name_bytes},
    Declaration{
        "state-dir", &Settings::state_dir, "",
        "The folder in which the scheduler keeps its state, so that it can be started again"},
    Declaration{"save-to", &Settings::save_to, "",
                "The folder or s3:// URL for a standing cluster's automatic checkpoints"},
    Declaration{"save-every", &Settings::save_every, "0",
                "Seconds between automatic checkpoints. With 0, time causes none", 0, year_seconds},
    Declaration{"save-every-steps", &Settings::save_every_steps, "0",
                "Calls of `step` between automatic checkpoints. With 0, steps cause none", 0,
                0x1p50},
    Declaration{"save-keep", &Settings::save_keep, "3", "How many automatic checkpoints to keep", 1,
                max_kept_generations},
    Declaration{"timeout", &Settings::timeout, "300", "Seconds that joining, or a call, may take",
                0.001, year_seconds},
    Declaration{"dead-after", &Settings::dead_after, "10",
                "Seconds of silence after which a node counts as dead", 0.1, 86'400},
    Declaration{"failover-after", &Settings::failover_after, "0.6",
                "With replicas, seconds of a server's silence after which its backups take over",
                0.05, 86'400},
    Declaration{"chunk-bytes", &Settings::chunk_bytes, "262144",
                "Bytes of rows in one request to a shard, or in one slice of a step", 1, 1U << 24U},
    Declaration{"in-flight-bytes", &Settings::in_flight_bytes, "268435456",
                "Bytes that a worker's pending calls may hold before new calls wait", 1, 0x1p50},
    Declaration{"wire", &Settings::wire, "float32",
                "Wire format of float32 collectives, pulled rows and gradients: float32 or bf16", 0,
                0, "|float32|bf16|"},
    Declaration{"log-level", &Settings::log_level, "warn",
                "The lowest level to log: info, warn, error or off", 0, 0, "|info|warn|error|off|"},
    address_setting("metrics", &Settings::metrics, "",
                    "The HOST:PORT at which the scheduler serves Prometheus and `shardwire top`"),
    Declaration{"metrics-cert", &Settings::metrics_cert, "",
                "A PEM file with the certificate chain for serving the metrics over HTTPS"},
    Declaration{"metrics-key", &Settings::metrics_key, "",
                "The PEM file with that certificate's private key, if not the same file"},
    Declaration{"timeline",
                &Settings::timeline,
                "",
                "A folder in which each worker writes a trace of its calls, for Perfetto",
                0,
                0,
                {},
                check_is_no_switch},
    address_setting("probes", &Settings::probes, "",
                    "The HOST:PORT at which a scheduler or a server answers /live and /ready"),
};

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 0; i < b.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == b[i] ? 0 : 1);
      diagonal = std::exchange(row[i + 1], std::min({replaced, row[i] + 1, row[i + 1] + 1}));
    }
  }
  return row.back();
}

/// The closest of the settings, as `spell` writes them, unless none is a typo away from `text`.
std::optional<std::string> closest_to(std::string_view text, const auto& spell) {
  const auto distance = [&](const Declaration& setting) {
    return edit_distance(text, spell(setting));
  };
  const Declaration& closest = *std::ranges::min_element(declarations, {}, distance);
  if (distance(closest) > (closest.name.size() > 6 ? 2 : 1)) return std::nullopt;
  return spell(closest);
}

Result<const Declaration*> find(std::string_view name) {
  const auto* found = std::ranges::find(declarations, name, &Declaration::name);
  if (found != declarations.end()) return found;
  const auto meant =
      closest_to(name, [](const Declaration& setting) { return std::string(setting.name); });
  return failure(Code::invalid_argument, "there is no setting called {:?}{}", name,
                 meant ? fmt::format("; did you mean {:?}?", *meant) : "");
}

std::string variable_of(const Declaration& setting) {
  std::string variable = "SHARDWIRE_";
  for (const char c : setting.name) variable += c == '-' ? '_' : static_cast<char>(c - 'a' + 'A');
  return variable;
}

Status check(const Declaration& setting, const std::string& text) {
  if (setting.most != 0 && static_cast<double>(text.size()) > setting.most)
    return failure(Code::invalid_argument, "it may have {} bytes, not {}", setting.most,
                   text.size());
  if (setting.check_text != nullptr) return setting.check_text(text);
  const bool chosen = text.find('|') == std::string::npos &&
                      setting.choices.find("|" + text + "|") != std::string_view::npos;
  if (chosen || setting.choices.empty()) return {};
  return failure(Code::invalid_argument, "{:?} is not one of {}", text,
                 setting.choices.substr(1, setting.choices.size() - 2));
}

Status check_number(const Declaration& setting, double number) {
  if (number >= setting.least && number <= setting.most) return {};
  return failure(Code::invalid_argument, "{} is not in the range {} to {}", number, setting.least,
                 setting.most);
}

Status check(const Declaration& /*setting*/, bool /*on*/) { return {}; }

Status check(const Declaration& setting, Milliseconds time) {
  return check_number(setting, std::chrono::duration<double>(time).count());
}

Status check(const Declaration& setting, std::integral auto count) {
  return check_number(setting, static_cast<double>(count));
}

Status parse(const Declaration& setting, std::string_view text, std::optional<std::string>& out) {
  Status status = check(setting, std::string(text));
  if (status.ok()) out = text;
  return status;
}

Status parse(const Declaration& /*setting*/, std::string_view text, std::optional<bool>& out) {
  const bool on = text == "true" || text == "1";
  if (!on && text != "false" && text != "0") {
    return failure(Code::invalid_argument, "{:?} is not true, false, 1 or 0", text);
  }
  out = on;
  return {};
}

template <class Number>
Status parse(const Declaration& setting, std::string_view text, std::optional<Number>& out) {
  constexpr bool is_time = std::is_same_v<Number, Milliseconds>;
  std::conditional_t<is_time, double, std::int64_t> number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) {
    return failure(Code::invalid_argument, "{:?} is not a {}", text,
                   is_time ? "number of seconds" : "whole number");
  }
  Status status = check_number(setting, static_cast<double>(number));
  if (!status.ok()) return status;
  if constexpr (is_time) {
    out = Milliseconds(std::llround(number * 1000));
  } else {
    out = static_cast<Number>(number);
  }
  return status;
}

}  // namespace

Status Settings::set(std::string_view name, std::string_view text) {
  const auto setting = find(name);
  if (!setting.ok()) return setting.status();
  return within(name, match(setting.value()->field, [&](auto field) {
                  return parse(*setting.value(), text, this->*field);
                }));
}

Result<SettingInfo> describe_setting(std::string_view name) {
  const auto found = find(name);
  if (!found.ok()) return found.status();
  const Declaration& setting = *found.value();
  return SettingInfo{variable_of(setting), std::string(setting.help),
                     std::string(setting.default_text)};
}

// Other names are left alone, since Kubernetes and users' scripts have their own with this prefix.
std::vector<std::string> describe_misspelt_variables() {
  std::vector<std::string> warnings;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (!name.starts_with("SHARDWIRE_")) continue;
    if (const auto meant = closest_to(name, variable_of); meant && *meant != name)
      warnings.push_back(
          fmt::format("{:?} is no setting, and is ignored; did you mean {}?", name, *meant));
  }
  return warnings;
}

Result<Settings> resolve(Settings settings) {
  for (const Declaration& setting : declarations) {
    const Status status = match(setting.field, [&](auto field) {
      auto& value = settings.*field;
      if (value) return within(setting.name, check(setting, *value));
      const std::string variable = variable_of(setting);
      if (const std::string text = env_text(variable.c_str()); !text.empty())
        return within(variable, parse(setting, text, value));
      return setting.name == "rank" ? Status() : parse(setting, setting.default_text, value);
    });
    if (!status.ok()) return status;
  }
  return settings;
}

}  // namespace shardwire

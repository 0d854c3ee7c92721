#include "actors/config/settings.hpp"

#include <shardwire/broker/address.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <variant>

#include "proto/failure.hpp"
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
  // What is allowed: a number's bounds, or a text's choices, each between bars.
  double least = 0;
  double most = 0;
  std::string_view choices{};
  bool is_address = false;
};

constexpr double year_seconds = 365.0 * 24 * 60 * 60;

constexpr std::array declarations{
    Declaration{.name = "scheduler",
                .field = &Settings::scheduler,
                .default_text = "",
                .help = "The scheduler's HOST:PORT",
                .is_address = true},
    Declaration{.name = "listen",
                .field = &Settings::listen,
                .default_text = "127.0.0.1:0",
                .help = "The HOST:PORT to bind. Port 0 takes any. Shard i binds PORT + i",
                .is_address = true},
    Declaration{"advertise", &Settings::advertise, "",
                "The HOST or HOST:PORT at which workers reach this server, if not the bound one"},
    Declaration{
        "port", &Settings::port, "0",
        "The scheduler's port under torchrun, mpirun or srun. With 0 it comes from the job's id", 0,
        65'535},
    Declaration{"token", &Settings::token, "", "The secret that admits nodes to the job"},
    Declaration{"insecure", &Settings::insecure, "false", "Listen beyond loopback with no token"},
    Declaration{.name = "transport",
                .field = &Settings::transport,
                .default_text = "auto",
                .help = "What carries rows: auto, tcp, shm or rdma",
                .choices = "|auto|tcp|shm|rdma|"},
    Declaration{"rdma-device", &Settings::rdma_device, "",
                "The RDMA device to use, as NAME or NAME:PORT, if not the first that works. Links "
                "are spread over several with commas between"},
    Declaration{"rdma-traffic-class", &Settings::rdma_traffic_class, "0",
                "The traffic class of the RDMA links that a node dials. 0 keeps the host's default",
                0, 255},
    Declaration{"servers", &Settings::servers, "1", "How many servers the job has", 0,
                max_partitions},
    Declaration{"workers", &Settings::workers, "0",
                "How many workers the job has. With 0 they come and go", 0, max_workers},
    Declaration{"shards", &Settings::shards, "1", "Shards on each server, one thread each", 1, 256},
    Declaration{"partitions", &Settings::partitions, "1024",
                "How many parts keys are routed to. At least the job's number of shards", 1,
                max_partitions},
    Declaration{"data-dir", &Settings::data_dir, "",
                "The folder in which a server keeps the rows of tables in files"},
    Declaration{"rank", &Settings::rank, "", "The rank to ask for, if not the lowest free one", 0,
                max_workers - 1},
    Declaration{"timeout", &Settings::timeout, "300", "Seconds that joining, or a call, may take",
                0.001, year_seconds},
    Declaration{"dead-after", &Settings::dead_after, "10",
                "Seconds of silence after which a node counts as dead", 0.1, 86'400},
    Declaration{"chunk-bytes", &Settings::chunk_bytes, "262144",
                "Bytes of rows in one request to a shard, or in one slice of a step", 1, 1U << 24U},
    Declaration{"in-flight-bytes", &Settings::in_flight_bytes, "268435456",
                "Bytes of a worker's open calls past which a new one waits", 1, 0x1p50},
    Declaration{
        .name = "wire",
        .field = &Settings::wire,
        .default_text = "float32",
        .help = "How float32 collectives, pulled rows and gradients travel: float32 or bf16",
        .choices = "|float32|bf16|"},
    Declaration{.name = "log-level",
                .field = &Settings::log_level,
                .default_text = "warn",
                .help = "What is logged: info, warn, error or off",
                .choices = "|info|warn|error|off|"},
    Declaration{
        .name = "metrics",
        .field = &Settings::metrics,
        .default_text = "",
        .help = "The HOST:PORT at which the scheduler serves Prometheus and `shardwire top`",
        .is_address = true},
};

Result<const Declaration*> find(std::string_view name) {
  const auto* found = std::ranges::find(declarations, name, &Declaration::name);
  if (found != declarations.end()) return found;
  return failure(Code::invalid_argument, "there is no setting called {:?}", name);
}

std::string variable_of(const Declaration& setting) {
  std::string variable = "SHARDWIRE_";
  for (const char c : setting.name) variable += c == '-' ? '_' : static_cast<char>(c - 'a' + 'A');
  return variable;
}

Status check(const Declaration& setting, const std::string& text) {
  if (setting.is_address && !text.empty()) return parse_address(text).status();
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

Result<Settings> resolve(Settings settings) {
  for (const Declaration& setting : declarations) {
    const Status status = match(setting.field, [&](auto field) {
      auto& value = settings.*field;
      if (value) return within(setting.name, check(setting, *value));
      const std::string variable = variable_of(setting);
      if (const char* text = std::getenv(variable.c_str()); text != nullptr && *text != '\0') {
        return within(variable, parse(setting, text, value));
      }
      return setting.name == "rank" ? Status() : parse(setting, setting.default_text, value);
    });
    if (!status.ok()) return status;
  }
  return settings;
}

}  // namespace shardwire

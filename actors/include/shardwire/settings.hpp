#pragma once

#include <shardwire/status.hpp>

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace shardwire {

/// How a node is set up. A field that is left out comes from its SHARDWIRE_* variable, and else
/// has its default. `shardwire COMMAND --help` and docs/operations.md explain each.
///
///     sw::join({.timeout = 30s});
struct Settings {
  std::optional<std::string> scheduler{};
  std::optional<std::string> listen{};
  std::optional<std::string> advertise{};
  std::optional<std::string> token{};
  std::optional<bool> insecure{};
  std::optional<std::string> transport{};
  std::optional<std::string> rdma_device{};
  std::optional<int> servers{};
  std::optional<int> workers{};
  std::optional<int> shards{};
  std::optional<int> partitions{};
  std::optional<std::string> data_dir{};
  std::optional<int> rank{};
  std::optional<std::chrono::milliseconds> timeout{};
  std::optional<std::chrono::milliseconds> dead_after{};
  std::optional<std::size_t> chunk_bytes{};
  std::optional<std::size_t> in_flight_bytes{};
  std::optional<std::string> wire{};
  std::optional<std::string> log_level{};
  std::optional<std::string> metrics{};
  std::optional<int> port{};
  std::optional<int> rdma_traffic_class{};

  /// Sets a field as its flag would: `set("chunk-bytes", "65536")`.
  Status set(std::string_view name, std::string_view text);
};

/// What a program needs to offer a setting as a flag of its own.
struct SettingInfo {
  std::string variable;  ///< Such as "SHARDWIRE_CHUNK_BYTES".
  std::string help;
  std::string default_text;  ///< Empty if it has none.
};

/// `name` is the flag's, without its dashes.
Result<SettingInfo> describe_setting(std::string_view name);

}  // namespace shardwire

#pragma once

#include <shardwire/status.hpp>

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace shardwire {

/// A node's configuration. An unset field takes the value of its SHARDWIRE_* environment variable,
/// or else its default. `shardwire COMMAND --help` and docs/operations.md describe each field.
///
///     sw::join({.timeout = 30s});
struct Settings {
  std::optional<std::string> scheduler{};    ///< The scheduler's HOST:PORT.
  std::optional<std::string> listen{};       ///< The HOST:PORT to bind.
  std::optional<std::string> advertise{};    ///< HOST or HOST:PORT for workers to connect to.
  std::optional<std::string> token{};        ///< The secret that admits nodes to the job.
  std::optional<bool> insecure{};            ///< Accept other hosts without a token.
  std::optional<std::string> transport{};    ///< "auto", "tcp", "shm", "rdma" or "custom".
  std::optional<std::string> rdma_device{};  ///< NAME or NAME:PORT, or a comma-separated list.
  std::optional<int> servers{};              ///< How many servers the job has.
  std::optional<int> workers{};              ///< How many workers. 0 makes a standing cluster.
  std::optional<int> shards{};               ///< Per server, one thread each.
  std::optional<int> partitions{};           ///< Keys map to partitions, and those to shards.
  std::optional<std::string> data_dir{};     ///< Where a server stores file-backed tables.
  std::optional<int> rank{};                 ///< The rank to ask for.
  std::optional<std::chrono::milliseconds> timeout{};     ///< For joining and for each call.
  std::optional<std::chrono::milliseconds> dead_after{};  ///< Silence that counts as death.
  std::optional<std::size_t> chunk_bytes{};               ///< Bytes of rows per request.
  std::optional<std::size_t> in_flight_bytes{};           ///< Budget for pending calls.
  std::optional<std::string> wire{};                      ///< "float32" or "bf16".
  std::optional<std::string> log_level{};                 ///< "info", "warn", "error" or "off".
  std::optional<std::string> metrics{};                   ///< The metrics endpoint's HOST:PORT.
  std::optional<int> port{};                  ///< The scheduler's port under a launcher.
  std::optional<int> rdma_traffic_class{};    ///< For outgoing RDMA links.
  std::optional<std::string> name_space{};    ///< The setting `namespace`, whose name C++ reserves.
  std::optional<std::size_t> memory_limit{};  ///< Bytes for all tables of one server.
  std::optional<bool> add{};      ///< Lets a server join a job that has all its servers.
  std::optional<int> replicas{};  ///< How many copies each row has, on different servers.
  std::optional<std::chrono::milliseconds> failover_after{};  ///< Silence that causes a failover.
  std::optional<std::string> state_dir{};  ///< Where a scheduler keeps what it needs to restart.
  std::optional<std::string> team{};       ///< The name of a worker's team on a standing cluster.
  std::optional<std::string> save_to{};    ///< The folder or URL for automatic checkpoints.
  std::optional<std::chrono::milliseconds> save_every{};  ///< The time between them.
  std::optional<std::size_t> save_every_steps{};          ///< The steps between them.
  std::optional<int> save_keep{};                         ///< How many of them to keep.
  std::optional<std::string> probes{};        ///< The HOST:PORT for liveness and readiness probes.
  std::optional<bool> encrypt{};              ///< Wrap every TCP link in TLS, keyed by the token.
  std::optional<std::string> read_token{};    ///< A secret that admits only mirrors and monitoring.
  std::optional<std::string> metrics_cert{};  ///< A PEM file, to serve the metrics over HTTPS.
  std::optional<std::string> metrics_key{};   ///< Its private key, if that is in another file.
  std::optional<std::string> timeline{};      ///< A folder for a trace of a worker's calls.

  /// Parses `text` into the field whose flag is `name`: `set("chunk-bytes", "65536")`.
  Status set(std::string_view name, std::string_view text);
};

/// Describes a setting, for programs that offer it as a command-line flag.
struct SettingInfo {
  std::string variable;  ///< Such as "SHARDWIRE_CHUNK_BYTES".
  std::string help;
  std::string default_text;  ///< Empty if there is no default.
};

/// `name` is the flag without its leading dashes, such as "chunk-bytes".
Result<SettingInfo> describe_setting(std::string_view name);

}  // namespace shardwire

// The subcommands of `shardwire`. Each returns the process's exit status, or throws.
#pragma once

#include <shardwire/checkpoint.hpp>
#include <shardwire/node_id.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace shardwire::command {

/// Runs a job on this host: a scheduler, and servers and workers as child processes, which
/// take their settings from the environment. Returns the exit status of the first
/// child to fail, or 0. The first `restarts` servers or schedulers to fail restart instead. Throws
/// if the job cannot be started.
int launch(int servers, int workers, int restarts, const std::vector<std::string>& program,
           const std::string& server_program);

/// Runs a scheduler or a server until it ends by itself, or on SIGINT or SIGTERM. With
/// `drains_on_term`, the first SIGTERM drains the server instead. A scheduler that has a state
/// folder leaves its job running on SIGTERM.
int serve(Role role, bool drains_on_term);

/// Returns a random authentication token for one job.
std::string make_token();

/// Prints which brokers work on this host, how to fix those that don't, and other settings that
/// affect speed. Returns 1 if the configured transport does not work, else 0.
int doctor();

/// A checkpoint's folder, and at most one way to choose a generation in it.
struct GenerationChoice {
  std::string folder;
  std::optional<std::uint64_t> generation;
  std::optional<std::string> tag;

  /// Opens the chosen generation, or else the newest. Throws `Error`.
  Checkpoint open() const {
    return (tag ? Checkpoint::open_tag(folder, *tag) : Checkpoint::open(folder, generation))
        .value();
  }
};

/// Prints the chosen generation, or else all of them. Returns 1 if any is damaged.
int inspect(const GenerationChoice& choice, bool verify);

/// Moves a tag to the chosen generation, or removes it from the generation that has it.
int tag(const GenerationChoice& choice, const std::string& name, bool remove);

/// Writes a saved table's keys and rows, sorted by key. `output`'s extension selects the format.
int export_table(const GenerationChoice& choice, const std::string& name,
                 const std::filesystem::path& output);

struct TopOptions {
  std::string address;
  double interval_seconds = 1;
  bool once = false;
  bool json = false;
};

/// Shows a running job by polling its metrics endpoint. Throws if the first poll fails.
int top(const TopOptions& options);

}  // namespace shardwire::command

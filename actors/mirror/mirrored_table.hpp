#pragma once

#include <shardwire/broker/clock.hpp>

#include <fmt/core.h>

#include <atomic>

#include "storage/table/mirror_rows.hpp"

namespace shardwire {

/// What users' threads share with the `Follower` of one mirror.
struct MirroredTable {
  MirroredTable(std::string its_namespace, std::string_view table_name, MirrorDtype stored_as)
      : name_space(std::move(its_namespace)), name(table_name), dtype(stored_as) {}

  std::string name_space;
  std::string name;
  MirrorDtype dtype;
  /// Set once, before any user can read.
  std::unique_ptr<MirrorRows> rows;
  /// The rows have all changes from before this time.
  std::atomic<Time> fresh_as_of = Time::min();
};

inline std::string describe_clamping(const std::string& table) {
  return fmt::format(
      "table {:?} has values beyond 65504, which its fp16 mirror has clamped. Use a bf16 mirror",
      table);
}

/// A user's wait for a mirror to become fresh.
struct MirrorWait {
  void end(Status outcome) {
    if (has_ended) return;
    status = std::move(outcome);
    has_ended = true;
  }

  std::uint64_t step = 0;
  Time deadline = never;
  bool needs_table = false;  ///< It fails if the table does not exist, and does not wait for it.

  Status status{};  ///< Valid once it has ended.
  std::atomic<bool> has_ended = false;
};

}  // namespace shardwire

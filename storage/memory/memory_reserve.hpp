#pragma once

#include <cstddef>
#include <cstdint>

namespace shardwire {

/// Keeps tables from growing into the last of the memory that `ulimit -v` and `ulimit -d` allow. A
/// server whose tables are full can then still accept connections, save, and clear a table.
///
/// Each shard holds a `MemoryReserve`. The process reserves 32 MiB for each, plus 1/128 of the
/// limit for a save's checksums, but at most a quarter of the limit in all.
class MemoryReserve {
 public:
  enum class Mapping : std::uint8_t { anonymous, shared };

  /// While an `Access` exists, its thread may map memory from the reserve.
  class Access {
   public:
    Access();
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();
  };

  MemoryReserve();
  MemoryReserve(const MemoryReserve&) = delete;
  MemoryReserve& operator=(const MemoryReserve&) = delete;
  ~MemoryReserve();

  /// Whether this thread has an `Access`.
  static bool is_open();
  /// Whether the process has either limit. A new thread then costs up to 72 MiB of it, for its
  /// stack and its malloc arena.
  static bool has_limit();
  /// Whether mapping `bytes` more would leave the reserve intact.
  static bool leaves_room_for(std::size_t bytes, Mapping mapping);
};

}  // namespace shardwire

#pragma once

#include <cstddef>
#include <cstdint>

namespace shardwire {

/// Keeps tables from growing into the last of the memory that `ulimit -v` and `ulimit -d` allow. A
/// server whose tables are full can then still take links, save, and clear a table.
///
/// Each shard holds one of these. The process keeps back 32 MiB for each, and a 128th of the limit
/// for a save's checksums, but at most a quarter of the limit.
class MemoryReserve {
 public:
  enum class Mapping : std::uint8_t { anonymous, shared };

  /// While it lives, this thread may map memory from the reserve.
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

  /// Whether the reserve would still be whole after mapping so many more bytes.
  static bool leaves_room_for(std::size_t bytes, Mapping mapping);
};

}  // namespace shardwire

#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace shardwire {

/// The host, or a cgroup with a memory limit. `free` includes the page cache, which the kernel can
/// take back, and for the host also its swap.
struct FreeMemory {
  std::uint64_t total;
  std::uint64_t free;
  bool is_cgroup;
};

/// The host's, and that of each cgroup of version 1 or 2 that holds this process. It reads `proc`
/// and `sys` under `root`.
std::vector<FreeMemory> read_free_memory(const std::filesystem::path& root = "/");

}  // namespace shardwire

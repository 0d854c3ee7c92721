#pragma once

#include <shardwire/view.hpp>

#include <string>
#include <vector>

#include "storage/memory/memory_limit.hpp"

namespace shardwire {

/// Cuts zeroed blocks from ever larger mappings, and frees them all at once. A small table thus
/// stays small, and a large table lies on huge pages.
class Arena {
 public:
  /// If `folder` is not empty, the mappings are backed by files there. Otherwise the blocks count
  /// against `limit`, which may be null.
  explicit Arena(std::shared_ptr<MemoryLimit> limit, std::string folder = "")
      : folder_(std::move(folder)), claim_(folder_.empty() ? std::move(limit) : nullptr) {}

  /// The block is aligned to a cache line. In memory, if all blocks have the same size, a power of
  /// two up to 1 MiB, it is aligned to that size. Throws std::bad_alloc or `Error`.
  std::byte* take(std::size_t size);

 private:
  std::string folder_;
  MemoryLimit::Claim claim_;
  std::vector<MutableBytes> regions_;
  std::size_t used_ = 0;  // Bytes used in the last region.
};

}  // namespace shardwire

#pragma once

#include <shardwire/view.hpp>

#include <string>
#include <vector>

namespace shardwire {

/// Cuts zeroed pages from ever larger mappings, and frees them all at once. A small table thus
/// stays small, and a large one lies on huge pages.
class Arena {
 public:
  /// Given a folder, it maps files there.
  explicit Arena(std::string folder = "") : folder_(std::move(folder)) {}

  /// Aligned to a cache line. If all pages have one size, a power of two up to 1 MiB, aligned to
  /// that, unless in files. Throws std::bad_alloc, or `Error` for a file.
  std::byte* take(std::size_t size);

 private:
  std::string folder_;
  std::vector<MutableBytes> regions_;
  std::size_t used_ = 0;  // Of the last region.
};

}  // namespace shardwire

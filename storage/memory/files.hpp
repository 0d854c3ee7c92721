// Room in files, and mappings of them, that never raise a signal for want of space.
#pragma once

#include <shardwire/resource.hpp>

#include "storage/memory/descriptor.hpp"

namespace shardwire {

/// Fails if `ulimit -f` forbids a file of this size, which would otherwise raise SIGXFSZ.
Status check_file_size(std::uint64_t size);

Status reserve_room(const Descriptor& file, std::uint64_t offset, std::size_t size);

/// Zeroed pages of a new file in `folder`. It has no name, so it ends with its last view or with
/// the process. A fault reads no more than its own page.
Result<MutableBytes> map_scratch_file(const std::filesystem::path& folder, std::size_t size);

/// The same, in place of `pages`. They must be whole pages of a mapping that the caller will unmap.
Status map_scratch_file_over(const std::filesystem::path& folder, std::span<std::byte> pages);

/// A `system_error` such as `cannot write "a/b": No space left on device`.
Status file_failure(std::string_view verb, const std::filesystem::path& file, int error = errno);

}  // namespace shardwire

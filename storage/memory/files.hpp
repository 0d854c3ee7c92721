// Reserves and maps file space, so that a full disk or a size limit gives an error, not a signal.
#pragma once

#include <shardwire/resource.hpp>

#include "storage/memory/descriptor.hpp"

namespace shardwire {

/// Fails if `ulimit -f` forbids a file of this size, which would otherwise raise SIGXFSZ.
Status check_file_size(std::uint64_t size);

Status reserve_room(const Descriptor& file, std::uint64_t offset, std::size_t size);

/// Maps a new zeroed file in `folder`, with read-ahead off. The file is unlinked, so it disappears
/// with its last view or with the process.
Result<MutableBytes> map_scratch_file(const std::filesystem::path& folder, std::size_t size);

/// Maps such a file over `pages`, which must be whole pages of a mapping that the caller unmaps.
Status map_scratch_file_over(const std::filesystem::path& folder, std::span<std::byte> pages);

/// A `system_error` such as `cannot write "a/b": No space left on device`.
Status file_failure(std::string_view verb, const std::filesystem::path& file, int error = errno);

}  // namespace shardwire

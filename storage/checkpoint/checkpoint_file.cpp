#include "storage/checkpoint/checkpoint_file.hpp"

#include <limits>

#include "proto/failure.hpp"
#include "storage/memory/paging.hpp"

namespace shardwire {
namespace {

// Sequential read-ahead can run several megabytes past the end of a range. That only matters for
// ranges below this size, whose pages are requested exactly instead.
constexpr std::uint64_t least_read_ahead_range = std::uint64_t{64} << 20U;

}  // namespace

Status about_file(const Disk::Path& file, const Status& status) {
  const bool is_damaged = status.code() == Code::damaged;
  return within(fmt::format("{:?}{}", file.native(), is_damaged ? " is damaged" : ""), status);
}

bool parse_stored(std::span<const char> bytes, google::protobuf::MessageLite& message) {
  return bytes.size() <= std::numeric_limits<int>::max() &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

ReadStream open_stream(Disk& disk, const Disk::Path& file, ReadAhead read_ahead) try {
  Bytes bytes = disk.map(file);
  if (read_ahead == ReadAhead::off) expect_random_reads(bytes.span());
  Result<ReadStream> stream = ReadStream::open(std::move(bytes));
  about_file(file, stream.status()).value();
  return std::move(stream).value();
} catch (const Error& error) {
  // Callers take `not_found` to mean that nothing was saved, and start afresh.
  if (error.status().code() == Code::not_found) fail(Code::damaged, "{}", error.status().message());
  throw;
}

CheckpointFile::CheckpointFile(Disk& disk, Disk::Path path, const wire::Generation::Layer& expected,
                               ReadAhead read_ahead)
    : path_(std::move(path)), stream_(open_stream(disk, path_, read_ahead)) {
  if (stream_.id() != expected.id() || stream_.bytes_.size() != expected.size())
    throw_about_file({Code::damaged, "it is not the file that the manifest lists"});
}

std::span<const std::byte> CheckpointFile::if_unverified(std::uint64_t position,
                                                         std::size_t size) const {
  const bool exists = position < stream_.end() && size <= stream_.end() - position;
  if (!exists || (is_verified(position) && is_verified(position + size - 1))) return {};
  return stream_.bytes_.span().subspan(position, size);
}

void CheckpointFile::expect_one_pass() const { shardwire::expect_one_pass(stream_.bytes_.span()); }

void CheckpointFile::expect_one_pass(std::uint64_t first, std::uint64_t end) const {
  if (first >= end || end > size()) return;
  const std::span<const std::byte> all = stream_.bytes_.span();
  const auto sum_at = [&](std::uint64_t position) {
    return size() + (position / checksum_page_bytes * sizeof(std::uint64_t));
  };
  const std::array ranges{all.subspan(sum_at(first), sum_at(end) - sum_at(first) + 1),
                          all.subspan(first, end - first)};
  const bool is_large = end - first >= least_read_ahead_range;
  if (is_large) shardwire::expect_one_pass(ranges[1]);
  request_pages(std::span(ranges).first(is_large ? 1 : 2));
}

void CheckpointFile::throw_about_file(const Status& status) const {
  throw Error(about_file(path_, status));
}

}  // namespace shardwire

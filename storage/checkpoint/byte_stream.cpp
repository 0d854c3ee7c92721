#include <shardwire/byte_stream.hpp>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "proto/failure.hpp"
#include "storage/checkpoint/block.hpp"
#include "storage/memory/paging.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {
namespace {

constexpr std::uint64_t newest_format = 2;
// `verify` waits for this many pages at a time, and checksums them while the kernel reads ahead.
constexpr std::uint64_t awaited_pages = 512;

struct StreamHeader {
  std::array<char, 8> magic{'S', 'H', 'R', 'D', 'W', 'I', 'R', 'E'};
  std::uint64_t format = 1;
};

struct StreamTrailer {
  std::uint64_t size;
  std::uint64_t id;
  std::uint64_t sum = own_sum();

  std::uint64_t own_sum() const { return XXH3_64bits(this, offsetof(StreamTrailer, sum)); }
};

std::uint64_t pages_in(std::uint64_t bytes) {
  return (bytes + checksum_page_bytes - 1) / checksum_page_bytes;
}

/// The checksum of the first page of `bytes`.
std::uint64_t page_sum(std::span<const std::byte> bytes, std::uint64_t id, std::uint64_t page) {
  return XXH3_64bits_withSeed(bytes.data(), std::min(bytes.size(), checksum_page_bytes), id + page);
}

}  // namespace

WriteStream::WriteStream(std::uint64_t id, std::uint64_t format) : id_(id) {
  write(StreamHeader{.format = format});
}

std::byte* WriteStream::add(std::size_t size) {
  const std::span<std::byte> room = heap_->grow_by((size + 7) / 8 * 8);
  std::ranges::fill(room.subspan(size), std::byte{0});
  return room.data();
}

void WriteStream::sum(std::span<const std::byte> pages) {
  for (std::size_t offset = 0; offset < pages.size(); offset += checksum_page_bytes)
    sums_.push_back(page_sum(pages.subspan(offset), id_, sums_.size()));
}

Bytes WriteStream::drain() {
  const Bytes all(heap_);
  const std::size_t whole = all.size() / checksum_page_bytes * checksum_page_bytes;
  auto rest = std::make_shared<GrowingHeap>();
  rest->reserve(std::bit_ceil(all.size()));
  std::ranges::copy(all.span().subspan(whole), rest->grow_by(all.size() - whole).data());
  sum(all.span().first(whole));
  heap_ = std::move(rest);
  drained_ += whole;
  return all.slice(0, whole);
}

Bytes WriteStream::finish() {
  const StreamTrailer trailer{drained_ + held(), id_};
  sum(heap_->bytes());
  const auto sums = std::as_bytes(std::span(sums_));
  heap_->reserve(held() + sums.size() + sizeof trailer);
  std::ranges::copy(sums, add(sums.size()));
  write(trailer);
  return Bytes(heap_);
}

ReadStream::ReadStream(Bytes bytes, std::uint64_t size, std::uint64_t id)
    : bytes_(std::move(bytes)),
      size_(size),
      id_(id),
      verified_(map_pages((pages_in(size) / 8) + 8).as<std::uint64_t>()),
      position_(sizeof(StreamHeader)) {}

Result<ReadStream> ReadStream::open(Bytes bytes) try {
  const std::span<const std::byte> all = bytes.span();
  if (reinterpret_cast<std::uintptr_t>(all.data()) % 8 != 0)
    fail(Code::invalid_argument, "a stream's address must be aligned to 8 bytes");
  if (all.size() < sizeof(StreamHeader) + sizeof(StreamTrailer))
    fail(Code::damaged, "it is truncated to {} bytes", all.size());
  await_pages(all.first(sizeof(StreamHeader))).value();
  await_pages(all.last(sizeof(StreamTrailer))).value();

  const StreamHeader& header = bytes.span_of<const StreamHeader>().front();
  if (header.magic != StreamHeader().magic)
    fail(Code::damaged, "it lacks the SHRDWIRE file header");
  if (header.format == 0 || header.format > newest_format) {
    fail(header.format == 0 ? Code::damaged : Code::unsupported,
         "it has format version {}, and this Shardwire reads versions 1 to {}", header.format,
         newest_format);
  }
  StreamTrailer trailer{};
  std::memcpy(&trailer, all.last(sizeof trailer).data(), sizeof trailer);
  if (trailer.sum != trailer.own_sum() || trailer.size > all.size() || trailer.size % 8 != 0 ||
      trailer.size < sizeof header ||
      trailer.size + (pages_in(trailer.size) * 8) + sizeof trailer != all.size()) {
    fail(Code::damaged, "its trailer is truncated or corrupt");
  }
  return ReadStream(std::move(bytes), trailer.size, trailer.id);
} catch (const std::exception& error) {
  return failure_from(error);
}

bool ReadStream::is_verified(std::uint64_t* pages, std::uint64_t position) {
  const std::uint64_t page = position / checksum_page_bytes;
  const std::atomic_ref bits(pages[page / 64]);
  return ((bits.load(std::memory_order_relaxed) >> (page % 64)) & 1U) != 0;
}

Status ReadStream::verify(std::uint64_t position, std::uint64_t count, std::size_t element_bytes,
                          std::size_t alignment) const {
  std::uint64_t size = 0;
  if (__builtin_mul_overflow(count, element_bytes, &size) || position > size_ ||
      size > size_ - position || (position & (alignment - 1)) != 0) {
    return failure(Code::damaged, "it has no {} values of {} bytes at position {}", count,
                   element_bytes, position);
  }
  const std::uint64_t end = size == 0 ? 0 : pages_in(position + size);
  for (std::uint64_t page = position / checksum_page_bytes; page < end; ++page) {
    if (is_verified(verified_.data(), page * checksum_page_bytes)) continue;
    Status status = verify_pages(page, std::min(page + awaited_pages, end));
    if (!status.ok()) return status;
  }
  return {};
}

Status ReadStream::verify_pages(std::uint64_t first, std::uint64_t end) const {
  const auto content = bytes_.span().first(std::min(size_, end * checksum_page_bytes));
  const auto sums = bytes_.span_of<const std::uint64_t>().subspan(size_ / 8, end);
  for (const auto range :
       {content.subspan(first * checksum_page_bytes), std::as_bytes(sums.subspan(first))}) {
    if (Status status = await_pages(range); !status.ok()) return status;
  }
  for (std::uint64_t page = first; page < end; ++page) {
    if (page_sum(content.subspan(page * checksum_page_bytes), id_, page) != sums[page]) {
      return failure(Code::damaged, "the page at byte {} does not match its checksum",
                     page * checksum_page_bytes);
    }
    std::atomic_ref(verified_.data()[page / 64])
        .fetch_or(std::uint64_t{1} << (page % 64), std::memory_order_relaxed);
  }
  return {};
}

}  // namespace shardwire

#include "storage/memory/segment.hpp"

#include <shardwire/resource.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

#include "proto/failure.hpp"
#include "storage/memory/files.hpp"

namespace shardwire {
namespace {

constexpr rlim_t max_open_segments = 256;

std::atomic<std::uint64_t> segments_made = 0;
std::atomic<std::uint64_t> segments_ended = 0;
std::atomic<rlim_t> open_segments = 0;

bool has_descriptors_to_spare() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return open_segments < std::min(max_open_segments, limit.rlim_cur / 4);
}

}  // namespace

Result<std::shared_ptr<Segment>> Segment::create(std::size_t size) {
  const auto refusal = [size](const Status& cause) {
    return within(fmt::format("cannot make {} bytes of shared memory", size), cause);
  };
  Descriptor file(memfd_create("shardwire", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file) return refusal(system_failure("memfd_create"));
  if (const Status room = reserve_room(file, 0, size); !room.ok()) return refusal(room);
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return refusal(system_failure("sealing"));
  }
  return map(std::move(file), size);
}

std::shared_ptr<Segment> Segment::create_if_cheap(std::size_t size) {
  if (size > max_segment_bytes || !has_descriptors_to_spare()) return nullptr;
  auto segment = create(size);
  return segment.ok() ? std::move(segment).value() : nullptr;
}

Result<std::shared_ptr<Segment>> Segment::open(Descriptor file) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
      std::cmp_greater(status.st_size, max_segment_bytes)) {
    return Status(Code::protocol_error, "the peer sent something other than sealed shared memory");
  }
  auto segment = map(std::move(file), status.st_size);
  if (segment.ok()) segment.value()->close_file();
  return segment;
}

Result<std::shared_ptr<Segment>> Segment::map(Descriptor file, std::size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (pages == MAP_FAILED) return system_failure("cannot map shared memory");
  return std::shared_ptr<Segment>(
      new Segment({static_cast<std::byte*>(pages), size}, std::move(file)));
}

std::uint64_t Segment::ended() { return segments_ended; }

Segment::Segment(std::span<std::byte> pages, Descriptor file)
    : Resource(pages), id_(++segments_made), file_(std::move(file)) {
  ++open_segments;
}

Segment::~Segment() {
  munmap(bytes().data(), bytes().size());
  close_file();
  ++segments_ended;
}

void Segment::close_file() {
  if (std::exchange(file_, Descriptor())) --open_segments;
}

Result<SharedMemory> create_shared_memory(std::size_t size) {
  if (size == 0 || size > max_segment_bytes) {
    return failure(Code::invalid_argument, "shared memory must have 1 to {} bytes, not {}",
                   max_segment_bytes, size);
  }
  const auto segment = Segment::create(size);
  if (!segment.ok()) return segment.status();
  return SharedMemory{MutableBytes(segment.value()), segment.value()->file().get()};
}

Result<MutableBytes> map_shared_memory(int descriptor) {
  const auto segment = Segment::open(Descriptor(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)));
  if (segment.ok()) return MutableBytes(segment.value());
  if (segment.status().code() != Code::protocol_error) return segment.status();
  return failure(Code::invalid_argument, "descriptor {} is not sealed shared memory", descriptor);
}

}  // namespace shardwire

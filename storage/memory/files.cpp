#include "storage/memory/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "proto/failure.hpp"
#include "storage/memory/paging.hpp"

namespace shardwire {
namespace {

class Mapping final : public Resource {
 public:
  Mapping(std::span<std::byte> pages, std::size_t skip)
      : Resource(pages.subspan(skip)), pages_(pages) {}
  ~Mapping() override { munmap(pages_.data(), pages_.size()); }

 private:
  std::span<std::byte> pages_;
};

/// `Byte` is const for a mapping that may only be read.
template <class Byte>
Result<View<Byte>> map_range(const Descriptor& file, const std::filesystem::path& name,
                             std::uint64_t offset, std::size_t size) {
  if (size == 0) return View<Byte>();
  const std::size_t skip = offset % page_bytes();
  void* pages = mmap(nullptr, skip + size, PROT_READ | (std::is_const_v<Byte> ? 0 : PROT_WRITE),
                     MAP_SHARED, file.get(), static_cast<off_t>(offset - skip));
  if (pages == MAP_FAILED) return file_failure("map", name);
  return View<Byte>(
      std::make_shared<Mapping>(std::span(static_cast<std::byte*>(pages), skip + size), skip));
}

Status reserve_room_in(const Descriptor& file, const std::filesystem::path& name,
                       std::uint64_t offset, std::size_t size) {
  const Status room = reserve_room(file, offset, size);
  if (room.ok()) return {};
  return within(fmt::format("no room for {} bytes in {:?}", size, name.native()), room);
}

/// Creates an unlinked file, reserves its space and maps it. The caller must unmap it.
Result<std::span<std::byte>> map_new_file(const std::filesystem::path& folder, std::size_t size) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return file_failure("create", folder, error.value());
  std::string name = folder / "shardwire-XXXXXX";
  const Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (!file) return file_failure("create a file in", folder);
  unlink(name.c_str());
  if (Status room = reserve_room_in(file, folder, 0, size); !room.ok()) return room;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (pages == MAP_FAILED) return file_failure("map a file in", folder);
  madvise(pages, size, MADV_RANDOM);
  return std::span(static_cast<std::byte*>(pages), size);
}

}  // namespace

Status file_failure(std::string_view verb, const std::filesystem::path& file, int error) {
  return system_failure(fmt::format("cannot {} {:?}", verb, file.native()), error);
}

Status check_file_size(std::uint64_t size) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (size <= limit.rlim_cur) return {};
  return failure(Code::system_error, "files are limited to {} bytes; raise `ulimit -f`",
                 limit.rlim_cur);
}

Status reserve_room(const Descriptor& file, std::uint64_t offset, std::size_t size) {
  if (Status allowed = check_file_size(offset + size); !allowed.ok() || size == 0) return allowed;
  int error = EINTR;
  while (error == EINTR)
    error = posix_fallocate(file.get(), static_cast<off_t>(offset), static_cast<off_t>(size));
  return error == 0 ? Status() : system_failure("fallocate", error);
}

Result<Bytes> map_file(const std::filesystem::path& file, std::uint64_t offset,
                       std::optional<std::size_t> size) {
  const Descriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!opened && errno == ENOENT) return failure(Code::not_found, "{:?} is missing", file.native());
  struct stat status{};
  if (!opened || fstat(opened.get(), &status) != 0) return file_failure("open", file);
  if (!S_ISREG(status.st_mode))
    return failure(Code::invalid_argument, "{:?} is not a plain file", file.native());
  const auto length = static_cast<std::uint64_t>(status.st_size);
  if (offset > length || size.value_or(0) > length - offset) {
    return failure(Code::invalid_argument, "{:?} has {} bytes, too few for {} from offset {}",
                   file.native(), length, size.value_or(0), offset);
  }
  return map_range<const std::byte>(opened, file, offset, size.value_or(length - offset));
}

Result<MutableBytes> map_file_to_write(const std::filesystem::path& file, std::uint64_t offset,
                                       std::size_t size) {
  const Descriptor opened(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!opened) return file_failure("open", file);
  if (Status room = reserve_room_in(opened, file, offset, size); !room.ok()) return room;
  return map_range<std::byte>(opened, file, offset, size);
}

Result<MutableBytes> map_scratch_file(const std::filesystem::path& folder, std::size_t size) {
  const Result<std::span<std::byte>> pages = map_new_file(folder, size);
  if (!pages.ok()) return pages.status();
  return MutableBytes(std::make_shared<Mapping>(pages.value(), 0));
}

// Uses mremap, because a failed mmap with MAP_FIXED could leave a hole in the caller's mapping.
Status map_scratch_file_over(const std::filesystem::path& folder, std::span<std::byte> pages) {
  const std::size_t size = pages.size();
  const Result<std::span<std::byte>> mapped = map_new_file(folder, size);
  if (!mapped.ok()) return mapped.status();
  void* from = mapped.value().data();
  if (mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) != MAP_FAILED)
    return {};
  const int error = errno;
  munmap(from, size);
  return file_failure("map a file in", folder, error);
}

}  // namespace shardwire

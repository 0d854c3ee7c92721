#include "storage/checkpoint/s3/download.hpp"

#include <sys/mman.h>

#include <cstring>

#include "proto/failure.hpp"
#include "storage/memory/files.hpp"

namespace shardwire::s3 {
namespace {

// A retry repeats at most this much.
constexpr std::uint64_t range_bytes = std::uint64_t{8} << 20U;
constexpr int max_versions_tried = 10;

HttpResponse get_range(const Object& object, std::uint64_t first) {
  HttpResponse response =
      object.send({.verb = "read",
                   .method = "GET",
                   .headers = {fmt::format("range: bytes={}-{}", first, first + range_bytes - 1)},
                   .expected = {404, 416}});
  if (response.status == 404) fail(Code::not_found, "{:?} is missing", object.url().text());
  return response;
}

MutableBytes temporary_file_for(const Object& object, std::uint64_t size) {
  const char* folder = std::getenv("TMPDIR");
  const Result<MutableBytes> file =
      map_scratch_file(folder == nullptr || *folder == '\0' ? "/tmp" : folder, size);
  within(fmt::format("cannot download {:?} to TMPDIR", object.url().text()), file.status()).value();
  madvise(file.value().data(), size, MADV_NORMAL);
  return file.value();
}

/// Nothing if the object was replaced meanwhile, which only happens to a manifest.
std::optional<Bytes> try_download(const Object& object) {
  HttpResponse response = get_range(object, 0);
  if (response.status == 416 || response.body.empty()) return Bytes();
  const std::string range = response.header("content-range");
  const std::uint64_t size = response.status == 206
                                 ? object.size_in(range.substr(range.find('/') + 1))
                                 : response.body.size();
  const std::string etag = object.etag_in(response);
  const MutableBytes file = temporary_file_for(object, size);
  for (std::uint64_t done = 0;;) {
    if (response.body.empty() || response.body.size() > size - done)
      object.refuse_response("it is not the range that was asked for");
    std::memcpy(file.data() + done, response.body.data(), response.body.size());
    done += response.body.size();
    if (done == size) return Bytes(file);
    response = get_range(object, done);
    if (response.status == 416 || object.etag_in(response) != etag) return std::nullopt;
  }
}

}  // namespace

Bytes download(const Object& object) {
  for (int tries = 0; tries < max_versions_tried; ++tries) {
    if (std::optional<Bytes> bytes = try_download(object)) return std::move(*bytes);
  }
  fail(Code::busy, "{:?} keeps changing while it is read", object.url().text());
}

}  // namespace shardwire::s3

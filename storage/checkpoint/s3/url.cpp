#include "storage/checkpoint/s3/url.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "proto/failure.hpp"

namespace shardwire::s3 {
namespace {

bool matches(const char* pattern, const std::filesystem::path& path) {
  return fnmatch(pattern, path.c_str(), FNM_EXTMATCH) == 0;
}

void check_local(const std::filesystem::path& path) {
  if (std::ranges::any_of(path, [](const auto& part) { return matches("@(s3|gs):", part); }))
    fail(Code::invalid_argument, "{:?} is a URL that was made into a local path; pass a string",
         path.native());
}

}  // namespace

std::optional<Url> parse_url(const std::filesystem::path& path) {
  if (path.native().find(':') == std::string::npos) return std::nullopt;
  if (!matches("[a-zA-Z]*([a-zA-Z0-9+.-]):/*", path)) {
    check_local(path);
    return std::nullopt;
  }
  if (!matches("[sS]3:/*", path))
    fail(Code::invalid_argument, "{:?} is a URL, and only s3:// URLs are supported", path.native());
  Url url;
  for (auto part = std::next(path.begin()); part != path.end(); ++part) {
    if (*part == "." || *part == "..")
      fail(Code::invalid_argument, "the URL {:?} may not contain {:?}", path.native(),
           part->native());
    std::string& field = url.bucket.empty() ? url.bucket : url.key;
    if (!field.empty() && !part->empty()) field += '/';
    field += part->native();
  }
  if (!matches("[a-zA-Z0-9]*([a-zA-Z0-9._-])", url.bucket) || matches("[sS]3:///*", path))
    fail(Code::invalid_argument, "{:?} names no valid bucket; write s3://BUCKET/PREFIX",
         path.native());
  return url;
}

}  // namespace shardwire::s3

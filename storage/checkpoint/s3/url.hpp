#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace shardwire::s3 {

/// `s3://BUCKET/KEY`. The key is not percent-encoded, and no part of it is empty.
struct Url {
  std::string bucket;
  std::string key;

  std::string text() const { return "s3://" + bucket + (key.empty() ? "" : "/") + key; }
};

/// Nothing for a local path. Accepts `s3:/BUCKET`, which is what Python's `pathlib` makes of a URL.
/// Throws `invalid_argument` for an invalid URL, or for one of another scheme.
std::optional<Url> parse_url(const std::filesystem::path& path);

}  // namespace shardwire::s3

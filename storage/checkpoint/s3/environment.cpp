#include "storage/checkpoint/s3/environment.hpp"

#include <fnmatch.h>

#include <cstdlib>

#include "proto/failure.hpp"

namespace shardwire::s3 {
namespace {

std::string text_in(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// The first of the variables that is not empty. An error leaves out the value, which may be
/// secret.
std::string text_in(std::initializer_list<const char*> names, const char* pattern,
                    std::string_view expected) {
  for (const char* name : names) {
    std::string value = text_in(name);
    if (value.empty()) continue;
    if (fnmatch(pattern, value.c_str(), FNM_EXTMATCH) == 0) return value;
    fail(Code::invalid_argument, "{} must be {}", name, expected);
  }
  return "";
}

std::string credential_in(const char* name) {
  std::string value = text_in(name);
  if (value.find_first_of(" \t\r\n") == std::string::npos) return value;
  fail(Code::invalid_argument, "{} may not contain white space", name);
}

int number_in(const char* name, int fallback) {
  const std::string text = text_in({name}, "[1-9]?([0-9])?([0-9])", "a number from 1 to 999");
  return text.empty() ? fallback : std::stoi(text);
}

}  // namespace

Environment Environment::read() {
  const std::string key_id = credential_in("AWS_ACCESS_KEY_ID");
  const std::string secret = credential_in("AWS_SECRET_ACCESS_KEY");
  if (key_id.empty() || secret.empty())
    fail(Code::invalid_argument,
         "an s3:// URL needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, in every server and "
         "every program that reads the checkpoint; profiles and instance roles are not looked up");
  const std::string region =
      text_in({"AWS_REGION", "AWS_DEFAULT_REGION"}, "+([a-zA-Z0-9_-])", "a name like us-east-1");
  std::string endpoint = text_in({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"},
                                 "http?(s)://[!/@?# ]*([!@?# ])", "a URL like https://HOST:PORT");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return {.http = {.region = region.empty() ? "us-east-1" : region,
                   .credentials = key_id + ":" + secret,
                   .ca_bundle = text_in("AWS_CA_BUNDLE"),
                   .timeout = std::chrono::seconds(number_in("SHARDWIRE_S3_TIMEOUT", 30))},
          .session_token = credential_in("AWS_SESSION_TOKEN"),
          .endpoint = std::move(endpoint),
          .max_attempts = number_in("AWS_MAX_ATTEMPTS", 6)};
}

std::string Environment::address_of(const std::string& bucket) const {
  if (!endpoint.empty()) return endpoint + "/" + bucket;
  const std::string host = fmt::format("s3.{}.amazonaws.com{}", http.region,
                                       http.region.starts_with("cn-") ? ".cn" : "");
  // Amazon's certificates do not cover a bucket with a dot, and old names may be no host names.
  if (bucket.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos)
    return fmt::format("https://{}/{}", host, bucket);
  return fmt::format("https://{}.{}", bucket, host);
}

}  // namespace shardwire::s3

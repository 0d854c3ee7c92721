// Signed HTTP requests through libcurl. The library is loaded when it is first needed, because it
// brings some thirty others, which would slow down the start of every program.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace shardwire::s3 {

struct HttpOptions {
  std::string region;
  std::string credentials;       ///< `ACCESS_KEY_ID:SECRET_ACCESS_KEY`
  std::string ca_bundle;         ///< Empty for the system's certificates.
  std::chrono::seconds timeout;  ///< For connecting, and then for each pause in the transfer.
};

struct HttpRequest {
  std::string method;
  std::string url;
  std::vector<std::string> headers;
  std::span<const std::byte> body;
};

struct HttpResponse {
  long status = 0;            ///< 0 if no complete response arrived.
  std::string error;          ///< Why none did.
  bool is_permanent = false;  ///< Whether that would happen again, as with a bad certificate.
  std::map<std::string, std::string> headers;  ///< The names are in lower case.
  std::string body;

  /// Empty if the header is missing.
  std::string header(const std::string& name) const;
};

/// Keeps its connections open between requests. It is thread-safe.
class HttpClient {
 public:
  /// Blocks, and tries once. Throws `Error` if libcurl is missing or too old.
  HttpResponse send(const HttpRequest& request, const HttpOptions& options);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  Handle take_handle();

  std::mutex mutex_;
  std::vector<Handle> idle_;
};

/// Encodes all but letters, digits and `-._~`, and `/` too unless `keeps_slashes`.
std::string percent_encode(std::string_view text, bool keeps_slashes = false);

}  // namespace shardwire::s3

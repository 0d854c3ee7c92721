#pragma once

#include "storage/checkpoint/s3/environment.hpp"
#include "storage/checkpoint/s3/url.hpp"
#include "storage/checkpoint/s3/xml.hpp"

namespace shardwire::s3 {

struct Request {
  const char* verb;  ///< For errors, as in `cannot VERB "s3://..."`.
  const char* method;
  std::map<std::string, std::string> query{};
  std::vector<std::string> headers{};
  std::span<const std::byte> body{};
  std::vector<long> expected{};  ///< The HTTP statuses of failure that the caller handles.
  bool is_for_bucket = false;    ///< Leaves the key out of the address.
  bool is_retried = true;
};

/// Sends the requests for one URL, with the environment as it was at construction.
class Object {
 public:
  Object(std::shared_ptr<HttpClient> client, Url url)
      : client_(std::move(client)), url_(std::move(url)) {}

  const Url& url() const { return url_; }

  /// Retries failures that may pass, so the store may carry out a request more than once. Throws
  /// `Error` unless the response is a success or is expected. A missing bucket never is.
  HttpResponse send(const Request& request) const;

  /// These throw `Error` if the response lacks what is asked for.
  std::string etag_in(const HttpResponse& response) const;
  Xml xml_in(HttpResponse response, std::string_view root) const;
  std::uint64_t size_in(std::string_view text) const;
  [[noreturn]] void refuse_response(std::string_view why) const;

 private:
  HttpRequest http_request(const Request& request) const;

  std::shared_ptr<HttpClient> client_;
  Url url_;
  Environment environment_ = Environment::read();
};

}  // namespace shardwire::s3

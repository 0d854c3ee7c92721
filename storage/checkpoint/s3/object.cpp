#include "storage/checkpoint/s3/object.hpp"

#include <poll.h>

#include <algorithm>
#include <charconv>
#include <random>

#include "proto/failure.hpp"

namespace shardwire::s3 {
namespace {

constexpr int first_pause_ms = 250;
constexpr int max_pause_ms = 16'000;

bool is_success(const HttpResponse& response) { return response.status / 100 == 2; }

/// The store's `Error` element, or one without a name. Completing an upload can fail after the
/// store has sent status 200.
Xml error_in(const HttpRequest& request, const HttpResponse& response) {
  if (is_success(response) && request.method != "POST") return {};
  Xml root = Xml::parse(response.body);
  return root.name == "Error" ? std::move(root) : Xml();
}

bool may_pass(const HttpResponse& response, const std::string& code) {
  if (response.status == 0) return !response.is_permanent;
  constexpr std::array statuses{200, 408, 429, 500, 502, 503, 504};
  return std::ranges::count(statuses, response.status) != 0 || code == "RequestTimeout" ||
         code == "ConditionalRequestConflict";
}

std::string describe(const HttpResponse& response, const Xml& error) {
  if (response.status == 0) return response.error;
  std::string text = fmt::format("HTTP {}", response.status);
  if (!error.name.empty())
    text += fmt::format(", {:?}: {:?}", error.text_of("Code"), error.text_of("Message"));
  const std::string region = response.header("x-amz-bucket-region");
  if (!region.empty() && response.status <= 400)
    text += fmt::format("; the bucket's AWS_REGION is {:?}", region);
  return text;
}

// The random part keeps shards that failed together from retrying together.
void pause_after(int attempt) {
  const int most = std::min(first_pause_ms << std::min(attempt - 1, 10), max_pause_ms);
  std::random_device random;
  poll(nullptr, 0, std::uniform_int_distribution(most / 2, most)(random));
}

}  // namespace

// libcurl 7.88 signs the query as it is, so it must be sorted and encoded as the store will do it.
HttpRequest Object::http_request(const Request& request) const {
  HttpRequest http{request.method, environment_.address_of(url_.bucket) + "/", request.headers,
                   request.body};
  if (!request.is_for_bucket) http.url += percent_encode(url_.key, true);
  char separator = '?';
  for (const auto& [name, value] : request.query)
    http.url += std::exchange(separator, '&') + name + "=" + percent_encode(value);
  if (!environment_.session_token.empty())
    http.headers.push_back("x-amz-security-token: " + environment_.session_token);
  return http;
}

HttpResponse Object::send(const Request& request) const {
  const HttpRequest http = http_request(request);
  for (int attempt = 1;; ++attempt) {
    HttpResponse response = client_->send(http, environment_.http);
    const Xml error = error_in(http, response);
    const std::string code = error.text_of("Code");
    if (is_success(response) && error.name.empty()) return response;
    if (code == "NoSuchBucket")
      fail(Code::invalid_argument, "the bucket of {:?} does not exist", url_.text());
    if (std::ranges::count(request.expected, response.status) != 0) return response;
    if (!may_pass(response, code) || !request.is_retried || attempt >= environment_.max_attempts) {
      fail(Code::system_error, "cannot {} {:?}{}: {}", request.verb, url_.text(),
           attempt == 1 ? "" : fmt::format(" in {} attempts", attempt), describe(response, error));
    }
    pause_after(attempt);
  }
}

std::string Object::etag_in(const HttpResponse& response) const {
  std::string etag = response.header("etag");
  if (etag.empty()) refuse_response("it has no ETag");
  return etag;
}

Xml Object::xml_in(HttpResponse response, std::string_view root) const {
  Xml xml = Xml::parse(std::move(response.body));
  if (xml.name != root) refuse_response(fmt::format("it is no {}", root));
  return xml;
}

std::uint64_t Object::size_in(std::string_view text) const {
  std::uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (error != std::errc() || end != text.end()) refuse_response("it gives no size");
  return size;
}

void Object::refuse_response(std::string_view why) const {
  fail(Code::system_error, "the response for {:?} is not one of S3: {}", url_.text(), why);
}

}  // namespace shardwire::s3

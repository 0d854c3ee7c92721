#pragma once

#include <shardwire/broker/address.hpp>

#include <compare>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace shardwire {

struct HttpRequest {
  std::string path;  ///< Without the query.
  bool is_authorized = false;

  auto operator<=>(const HttpRequest&) const = default;
};

struct HttpResponse {
  unsigned status = 200;
  std::string body{};
  std::map<std::string, std::string> headers{{"Content-Type", "text/plain; charset=utf-8"}};
};

/// PEM files. They are read again for each client, so that a renewed certificate needs no restart.
struct HttpCertificate {
  std::string chain;
  std::string key;
};

/// Answers one GET or HEAD request on each connection. One thread serves all sockets and never
/// blocks on any, so an idle or slow client delays nobody.
class HttpServer {
 public:
  /// At this limit, a new connection evicts the client that has kept the server waiting longest.
  static constexpr std::size_t max_connections = 128;
  static constexpr std::size_t handler_threads = 4;

  /// Gets the Authorization header as it was sent, or an empty string. It must not block.
  using Authorizer = std::function<bool(std::string_view)>;
  /// A handler may block, and an exception gives status 500. Equal requests that are waiting for a
  /// thread share one call, which starts after the last of them arrived.
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  /// With a certificate it speaks only HTTPS. Throws `Error` if it cannot use that, or listen.
  HttpServer(const Address& address, Authorizer authorizer, Handler handler,
             std::optional<HttpCertificate> certificate = std::nullopt);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  /// Waits for the handlers that are running, and drops all connections.
  ~HttpServer();

  /// The bound address, with the actual port if port 0 was requested.
  const Address& address() const { return address_; }

 private:
  class State;

  std::unique_ptr<State> state_;
  Address address_;
};

}  // namespace shardwire

#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>

#include "transport/http/http_server.hpp"

namespace shardwire {

/// One client of an `HttpServer`. Only the server's socket thread uses it.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;
  using OnRequest = std::function<void(std::shared_ptr<HttpConnection>, std::string_view path,
                                       std::string_view authorization)>;

  /// `tls` is null for plain HTTP.
  HttpConnection(boost::asio::ip::tcp::socket socket,
                 std::shared_ptr<boost::asio::ssl::context> tls);
  HttpConnection(const HttpConnection&) = delete;
  HttpConnection& operator=(const HttpConnection&) = delete;
  ~HttpConnection() { close(); }

  /// Calls `on_request` for a valid GET or HEAD, and refuses any other request itself.
  void read_request(OnRequest on_request);
  /// Sends the response, and then closes the connection.
  void respond(const std::shared_ptr<const HttpResponse>& response);
  void close();

  bool is_open() const { return socket_.is_open(); }
  /// When the server began to wait for this client to send or to read. `TimePoint::max()` while the
  /// client is waiting for the server.
  TimePoint waiting_since() const { return waiting_since_; }

 private:
  void read_header(OnRequest on_request);
  void on_header(const boost::system::error_code& error, const OnRequest& on_request);
  void refuse(unsigned status, std::string reason);
  void wait_for_client(std::chrono::seconds limit);

  boost::asio::ip::tcp::socket socket_;
  std::shared_ptr<boost::asio::ssl::context> tls_;
  std::optional<boost::asio::ssl::stream<boost::asio::ip::tcp::socket&>> tls_stream_;
  boost::asio::steady_timer timer_;
  boost::beast::flat_buffer buffer_;
  boost::beast::http::request_parser<boost::beast::http::empty_body> parser_;
  std::string response_header_;
  TimePoint waiting_since_ = TimePoint::max();
};

}  // namespace shardwire

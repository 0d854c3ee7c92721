#include "transport/http/http_connection.hpp"

#include <boost/asio/write.hpp>
#include <boost/beast/http/read.hpp>
#include <fmt/core.h>

namespace shardwire {
namespace {

namespace http = boost::beast::http;

using OnDone = std::function<void(const boost::system::error_code&)>;
using OnTransfer = std::function<void(const boost::system::error_code&, std::size_t)>;

// Beast throws if one field is longer than 64 KiB.
constexpr std::uint32_t max_http_header_bytes = 60U << 10U;
constexpr std::chrono::seconds time_to_send_request(10);
constexpr std::chrono::seconds time_to_read_response(60);

std::string_view as_std_view(boost::beast::string_view text) { return {text.data(), text.size()}; }

}  // namespace

HttpConnection::HttpConnection(boost::asio::ip::tcp::socket socket,
                               std::shared_ptr<boost::asio::ssl::context> tls)
    : socket_(std::move(socket)), tls_(std::move(tls)), timer_(socket_.get_executor()) {
  parser_.header_limit(max_http_header_bytes);
}

void HttpConnection::read_request(OnRequest on_request) {
  wait_for_client(time_to_send_request);
  if (!tls_) return read_header(std::move(on_request));
  tls_stream_.emplace(socket_, *tls_)
      .async_handshake(boost::asio::ssl::stream_base::server,
                       OnDone([self = shared_from_this(), on_request = std::move(on_request)](
                                  const boost::system::error_code& error) {
                         if (!error && self->is_open()) self->read_header(on_request);
                       }));
}

void HttpConnection::read_header(OnRequest on_request) {
  OnTransfer then = [self = shared_from_this(), on_request = std::move(on_request)](
                        const boost::system::error_code& error, std::size_t /*bytes*/) {
    self->on_header(error, on_request);
  };
  tls_stream_ ? http::async_read_header(*tls_stream_, buffer_, parser_, std::move(then))
              : http::async_read_header(socket_, buffer_, parser_, std::move(then));
}

void HttpConnection::on_header(const boost::system::error_code& error,
                               const OnRequest& on_request) {
  if (!is_open() || !parser_.got_some()) return;
  if (error) return refuse(400, "bad request: " + error.message() + "\n");
  const auto& request = parser_.get();
  if (request.method() != http::verb::get && request.method() != http::verb::head)
    return refuse(405, "only GET and HEAD are served\n");
  timer_.cancel();
  waiting_since_ = TimePoint::max();
  const std::string_view target = as_std_view(request.target());
  on_request(shared_from_this(), target.substr(0, target.find('?')),
             as_std_view(request[http::field::authorization]));
}

void HttpConnection::refuse(unsigned status, std::string reason) {
  HttpResponse response{status, std::move(reason)};
  response.headers["Allow"] = "GET, HEAD";
  respond(std::make_shared<HttpResponse>(std::move(response)));
}

void HttpConnection::respond(const std::shared_ptr<const HttpResponse>& response) {
  wait_for_client(time_to_read_response);
  response_header_ =
      fmt::format("HTTP/1.1 {} {}\r\nConnection: close\r\nContent-Length: {}\r\n", response->status,
                  as_std_view(http::obsolete_reason(http::int_to_status(response->status))),
                  response->body.size());
  for (const auto& [name, value] : response->headers)
    response_header_ += fmt::format("{}: {}\r\n", name, value);
  response_header_ += "\r\n";
  const bool has_body = parser_.get().method() != http::verb::head;
  const std::array<boost::asio::const_buffer, 2> parts{
      boost::asio::buffer(response_header_),
      boost::asio::buffer(response->body, has_body ? response->body.size() : 0)};
  OnTransfer then = [self = shared_from_this(), response](
                        const boost::system::error_code& /*error*/, std::size_t /*bytes*/) {
    self->close();
  };
  tls_stream_ ? boost::asio::async_write(*tls_stream_, parts, std::move(then))
              : boost::asio::async_write(socket_, parts, std::move(then));
}

void HttpConnection::close() {
  if (!is_open()) return;
  shutdown(socket_.native_handle(), SHUT_RDWR);  // A forked child may hold it open.
  boost::system::error_code ignored;
  socket_.close(ignored);
}

void HttpConnection::wait_for_client(std::chrono::seconds limit) {
  waiting_since_ = std::chrono::steady_clock::now();
  timer_.expires_after(limit);
  timer_.async_wait([weak = weak_from_this()](const boost::system::error_code& error) {
    if (const auto self = weak.lock(); self && !error) self->close();
  });
}

}  // namespace shardwire

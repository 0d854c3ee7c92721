#include "transport/tcp/tcp_link.hpp"

#include <boost/asio/connect.hpp>
#include <boost/asio/post.hpp>
#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>

namespace shardwire {
namespace {

using boost::system::error_code;

// Frames with less payload wait for the end of the loop's round, to share one system call.
constexpr std::size_t bulk_bytes = std::size_t{16} << 10U;
constexpr int max_bulk_reads = 16;
constexpr int keepalive_seconds = 10;
// How much a read may take beyond the current piece of a frame. Those bytes cost an extra copy.
constexpr std::size_t read_ahead_bytes = std::size_t{33} << 10U;
constexpr std::size_t max_pieces_per_write = 64;

Status status_of(const error_code& error) {
  if (!error) return {};
  return {error == boost::asio::error::connection_refused ? Code::not_found : Code::unreachable,
          error.message()};
}

}  // namespace

Origin TcpLink::origin() const {
  error_code ignored;
  auto host = socket_.remote_endpoint(ignored).address();
  const bool is_own = host == socket_.local_endpoint(ignored).address();
  // A dual-stack listener sees IPv4 peers as IPv4-mapped IPv6 addresses.
  if (host.is_v6() && host.to_v6().is_v4_mapped()) {
    host = make_address_v4(boost::asio::ip::v4_mapped, host.to_v6());
  }
  return {host.to_string(), !is_own && !host.is_loopback()};
}

void TcpLink::open() {
  if (!target_) return begin();
  resolver_.emplace(loop_.io());
  resolver_->async_resolve(
      target_->host, std::to_string(target_->port), Tcp::resolver::numeric_service,
      [self = shared_from_this()](const error_code& error, const auto& endpoints) {
        if (self->continue_if_ok(status_of(error))) self->connect(endpoints);
      });
}

void TcpLink::connect(const Tcp::resolver::results_type& endpoints) {
  boost::asio::async_connect(socket_, endpoints,
                             [self = shared_from_this()](const error_code& error, const auto&) {
                               if (self->continue_if_ok(status_of(error))) self->begin();
                             });
}

void TcpLink::begin() {
  error_code ignored;  // If the socket is already broken, the first read reports that.
  socket_.set_option(Tcp::no_delay(true), ignored);
  // Without keepalives, a connection that a firewall has dropped would look like a slow peer.
  socket_.set_option(Tcp::socket::keep_alive(true), ignored);
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL}) {
    setsockopt(socket_.native_handle(), IPPROTO_TCP, option, &keepalive_seconds,
               sizeof keepalive_seconds);
  }
  fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
  writable_ = true;
  flush();
  await_bytes();
}

void TcpLink::shut_down() {
  write();
  shutdown(socket_.native_handle(), SHUT_RDWR);  // A forked child may hold it open.
  error_code ignored;
  socket_.close(ignored);
}

void TcpLink::await_bytes() {
  socket_.async_wait(Tcp::socket::wait_read, [self = shared_from_this()](const error_code& error) {
    if (self->continue_if_ok(status_of(error))) self->read();
  });
}

// Reads once and then lets the actors run, so that they work on a frame while it is in the cache
// and while the peer sends the next.
void TcpLink::read() {
  std::array<std::byte, read_ahead_bytes> ahead;
  const std::span<std::byte> room = reader().room();
  std::array<iovec, 2> into{{{room.data(), room.size()}, {ahead.data(), ahead.size()}}};
  msghdr message{};
  message.msg_iov = into.data();
  message.msg_iovlen = into.size();
  const ssize_t got = recvmsg(socket_.native_handle(), &message, MSG_DONTWAIT);
  const int error = got < 0 ? errno : 0;
  const bool is_bulk = got >= static_cast<ssize_t>(bulk_bytes);
  bulk_reads_ = is_bulk ? (bulk_reads_ + 1) % max_bulk_reads : 0;
  if (bulk_reads_ == 0) flush();
  if (got > 0) {
    const std::size_t direct = std::min<std::size_t>(got, room.size());
    if (!continue_if_ok(reader().advance(direct))) return;
    if (!continue_if_ok(reader().feed(std::span(ahead).first(got - direct)))) return;
    boost::asio::post(loop_.io(), [self = shared_from_this()] {
      if (!self->closed()) self->read();
    });
  } else if (error == EAGAIN || error == EINTR) {
    await_bytes();
  } else {
    continue_if_ok({Code::unreachable,
                    got == 0 ? "it closed the connection" : std::system_category().message(error)});
  }
}

void TcpLink::send(const Frame& frame) {
  if (closed()) return;
  ++counters().frames;
  counters().copied_bytes += frame.payload_bytes();
  writer().push(frame);
  if (frame.payload_bytes() >= bulk_bytes) return flush();
  // During bulk reads, hold replies back. `read` sends them together when the bulk reads pause.
  if (bulk_reads_ > 0 && frame.header.is_reply()) return;
  if (std::exchange(flush_deferred_, true)) return;
  loop_.defer([self = shared_from_this()] {
    self->flush_deferred_ = false;
    self->flush();
  });
}

void TcpLink::flush() {
  if (closed() || !writable_) return;
  write();
  if (writable_) return;
  socket_.async_wait(Tcp::socket::wait_write, [self = shared_from_this()](const error_code& error) {
    if (!self->continue_if_ok(status_of(error))) return;
    self->writable_ = true;
    self->flush();
  });
}

void TcpLink::write() {
  std::array<iovec, max_pieces_per_write> room;
  while (writable_ && writer().pending_bytes() > 0) {
    const std::span<iovec> pieces = writer().peek(room);
    msghdr message{};
    message.msg_iov = pieces.data();
    message.msg_iovlen = pieces.size();
    const ssize_t sent = sendmsg(socket_.native_handle(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) {
      writer().consume(sent);
    } else if (errno == EAGAIN) {
      writable_ = false;
    } else if (errno != EINTR) {
      // The reading side breaks the link, after it has delivered what the peer did send.
      shutdown(socket_.native_handle(), SHUT_RDWR);
      writer().clear();
    }
  }
}

}  // namespace shardwire

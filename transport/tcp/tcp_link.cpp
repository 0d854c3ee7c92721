#include "transport/tcp/tcp_link.hpp"

#include <boost/asio/connect.hpp>
#include <boost/asio/post.hpp>
#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>

#include "proto/failure.hpp"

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

/// Whether a stream begins with a TLS handshake record. No frame's prefix begins like one.
bool opens_tls(std::span<const std::byte> bytes) {
  constexpr std::array start{std::byte{0x16}, std::byte{3}, std::byte{1}};
  return bytes.size() >= start.size() && std::ranges::equal(bytes.first(start.size()), start);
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
  if (!read_once()) return;
  boost::asio::post(loop_.io(), [self = shared_from_this()] {
    if (!self->closed()) self->read();
  });
}

bool TcpLink::read_once() {
  std::array<std::byte, read_ahead_bytes> ahead;
  const std::span<std::byte> room = reader().room();
  std::array<iovec, 2> into{{{room.data(), room.size()}, {ahead.data(), ahead.size()}}};
  const std::size_t got = receive_some(into);
  if (got == 0) return false;
  const std::size_t direct = std::min(got, room.size());
  if (!std::exchange(has_read_, true) && opens_tls(room.first(direct))) {
    refuse("it does not encrypt its links; set SHARDWIRE_ENCRYPT alike on all nodes");
    return false;
  }
  return continue_if_ok(reader().advance(direct)) &&
         continue_if_ok(reader().feed(std::span(ahead).first(got - direct)));
}

std::size_t TcpLink::receive_some(std::span<iovec> room) {
  msghdr message{};
  message.msg_iov = room.data();
  message.msg_iovlen = room.size();
  const ssize_t got = recvmsg(socket_.native_handle(), &message, MSG_DONTWAIT);
  const int error = got < 0 ? errno : 0;
  const bool is_bulk = got >= static_cast<ssize_t>(bulk_bytes);
  bulk_reads_ = is_bulk ? (bulk_reads_ + 1) % max_bulk_reads : 0;
  if (bulk_reads_ == 0) flush();
  if (got > 0) return got;
  if (error == EAGAIN || error == EINTR) {
    await_bytes();
  } else {
    continue_if_ok(got == 0 ? describe_end()
                            : Status(Code::unreachable, std::system_category().message(error)));
  }
  return 0;
}

void TcpLink::sever() { shutdown(socket_.native_handle(), SHUT_RDWR); }

void TcpLink::refuse(const std::string& reason) {
  const Status cause(Code::refused, reason);
  Frame frame;
  *frame.header.mutable_failure() = to_wire(cause);
  std::array<std::byte, max_untrusted_header_bytes> bytes{};
  iovec piece{bytes.data(), encode_if_it_fits(frame, bytes)};
  send_some({&piece, 1});
  writable_ = false;
  continue_if_ok(cause);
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
  while (writable_ && writer().pending_bytes() > 0)
    writer().consume(send_some(writer().peek(room)));
}

std::size_t TcpLink::send_some(std::span<iovec> pieces) {
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const ssize_t sent = sendmsg(socket_.native_handle(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) return sent;
  if (errno == EAGAIN) writable_ = false;
  if (errno == EAGAIN || errno == EINTR) return 0;
  sever();
  std::size_t all = 0;
  for (const iovec& piece : pieces) all += piece.iov_len;
  return all;
}

}  // namespace shardwire

#pragma once

#include <shardwire/broker/asio_loop.hpp>

#include <boost/asio/ip/tcp.hpp>

#include <optional>

#include "transport/stream_link.hpp"

namespace shardwire {

using Tcp = boost::asio::ip::tcp;

/// Asio only reports readiness, and the link makes the system calls itself. No pending operation
/// therefore points into a buffer between loop rounds, so borrowed memory can be taken back.
class TcpLink : public StreamLink, public std::enable_shared_from_this<TcpLink> {
 public:
  TcpLink(AsioLoop& loop, BrokerCounters& counters, Tcp::socket accepted)
      : StreamLink(counters), loop_(loop), socket_(std::move(accepted)) {}
  TcpLink(AsioLoop& loop, BrokerCounters& counters, Address target)
      : StreamLink(counters), loop_(loop), socket_(loop.io()), target_(std::move(target)) {}

  void send(const Frame& frame) override;
  Origin origin() const override;

 protected:
  /// Receives once, and passes the bytes on. Returns false if there were none, or the link broke.
  virtual bool read_once();
  /// Sends until nothing is pending or the socket is full.
  virtual void write();
  /// Why the link broke, if the peer has closed it.
  virtual Status describe_end() const { return {Code::unreachable, "it closed the connection"}; }

  bool dials() const { return target_.has_value(); }
  bool is_writable() const { return writable_; }
  /// Returns 0 after it has begun to wait for bytes, or has broken the link.
  std::size_t receive_some(std::span<iovec> room);
  /// Returns how many bytes to drop: those that were sent or, if the socket has failed, all.
  std::size_t send_some(std::span<iovec> pieces);
  void flush();
  /// Has the reading side break the link, after it has delivered what the peer did send.
  void sever();
  /// Breaks the link, and tells the peer why in a frame that is not encrypted.
  void refuse(const std::string& reason);

 private:
  void open() override;
  void shut_down() override;

  void connect(const Tcp::resolver::results_type& endpoints);
  void begin();
  void await_bytes();
  void read();

  AsioLoop& loop_;
  Tcp::socket socket_;
  std::optional<Address> target_;
  std::optional<Tcp::resolver> resolver_;
  bool writable_ = false;  // Connected, and the socket's buffer was not full when last tried.
  bool flush_deferred_ = false;
  bool has_read_ = false;
  int bulk_reads_ = 0;  // Consecutive large reads. If not 0, another `read` is already posted.
};

}  // namespace shardwire

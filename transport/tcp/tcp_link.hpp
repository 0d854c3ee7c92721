#pragma once

#include <shardwire/broker/asio_loop.hpp>

#include <boost/asio/ip/tcp.hpp>

#include <optional>

#include "transport/stream_link.hpp"

namespace shardwire {

using Tcp = boost::asio::ip::tcp;

/// Asio only reports readiness, and the link makes the system calls itself. No pending operation
/// therefore points into a buffer between loop rounds, so borrowed memory can be taken back.
class TcpLink final : public StreamLink, public std::enable_shared_from_this<TcpLink> {
 public:
  TcpLink(AsioLoop& loop, BrokerCounters& counters, Tcp::socket accepted)
      : StreamLink(counters), loop_(loop), socket_(std::move(accepted)) {}
  TcpLink(AsioLoop& loop, BrokerCounters& counters, Address target)
      : StreamLink(counters), loop_(loop), socket_(loop.io()), target_(std::move(target)) {}

  void send(const Frame& frame) override;
  Origin origin() const override;

 private:
  void open() override;
  void shut_down() override;

  void connect(const Tcp::resolver::results_type& endpoints);
  void begin();
  void await_bytes();
  void read();
  void flush();
  void write();

  AsioLoop& loop_;
  Tcp::socket socket_;
  std::optional<Address> target_;
  std::optional<Tcp::resolver> resolver_;
  bool writable_ = false;  // Connected, and the socket's buffer was not full when last tried.
  bool flush_deferred_ = false;
  int bulk_reads_ = 0;  // Consecutive large reads. If not 0, another `read` is already posted.
};

}  // namespace shardwire

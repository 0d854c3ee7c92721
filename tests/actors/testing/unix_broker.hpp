// An example of a user's own broker, written with the public headers alone. It carries frames over
// Unix sockets, and copies every payload at both ends.
#pragma once

#include <shardwire/broker.hpp>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>

#include <algorithm>
#include <cstring>

namespace example {

namespace sw = shardwire;
using Unix = boost::asio::local::stream_protocol;
using boost::system::error_code;

/// The port names a socket in Linux's abstract namespace.
inline Unix::endpoint endpoint_of(const sw::Address& address) {
  return {'\0' + ("example-broker-" + std::to_string(address.port))};
}

class UnixLink final : public sw::Link, public std::enable_shared_from_this<UnixLink> {
 public:
  UnixLink(sw::Loop& loop, Unix::socket socket, sw::BrokerCounters& counters)
      : loop_(loop), socket_(std::move(socket)), counters_(counters) {}

  void start(Observer& observer) override {
    observer_ = &observer;
    if (!socket_.is_open())
      return loop_.post([self = shared_from_this()] { self->fail(sw::Code::not_found); });
    socket_.non_blocking(true);
    read();
  }
  void trust() override { is_trusted_ = true; }
  void lend(std::uint64_t loan, sw::MutableBytes buffer) override { loans_[loan] = buffer; }
  void revoke(std::uint64_t loan) override { loans_.erase(loan); }
  sw::Origin origin() const override { return {"127.0.0.1"}; }

  void send(const sw::Frame& frame) override {
    if (observer_ == nullptr) return;
    ++counters_.frames;
    const std::string header = frame.header.SerializeAsString();
    sw::FramePrefix prefix{static_cast<std::uint32_t>(header.size()), {}};
    std::ranges::transform(frame.parts, prefix.part_bytes.begin(), &sw::Bytes::size);
    const bool is_writing = !unsent_.empty();
    unsent_.append(reinterpret_cast<const char*>(&prefix), sizeof prefix).append(header);
    for (const sw::Bytes& part : frame.parts) {
      if (!part.empty()) unsent_.append(part.as<const char>().data(), part.size());
    }
    if (!is_writing) write();
  }

  void close() override {
    observer_ = nullptr;
    loans_.clear();
    error_code ignored;
    socket_.close(ignored);
  }

 private:
  void fail(sw::Code code) {
    Observer* observer = observer_;
    close();
    if (observer != nullptr) observer->on_broken({code, "the Unix socket failed"});
  }

  // A write that fails is left for `read` to report.
  void write() {
    error_code error;
    while (!error && !unsent_.empty())
      unsent_.erase(0, socket_.write_some(boost::asio::buffer(unsent_), error));
    if (error != boost::asio::error::would_block) return;
    socket_.async_wait(Unix::socket::wait_write,
                       [self = shared_from_this()](const error_code&) { self->write(); });
  }

  void read() {
    socket_.async_read_some(
        boost::asio::buffer(chunk_),
        [self = shared_from_this()](const error_code& error, std::size_t count) {
          if (error) return self->fail(sw::Code::unreachable);
          self->received_.append(self->chunk_.data(), count);
          while (self->observer_ != nullptr && self->deliver_frame()) continue;
          if (self->observer_ != nullptr) self->read();
        });
  }

  /// Returns false if no whole frame has arrived.
  bool deliver_frame() {
    sw::FramePrefix prefix{};
    if (received_.size() < sizeof prefix) return false;
    std::memcpy(&prefix, received_.data(), sizeof prefix);
    if (prefix.header_bytes >
            (is_trusted_ ? sw::max_header_bytes : sw::max_untrusted_header_bytes) ||
        std::ranges::max(prefix.part_bytes) > (is_trusted_ ? sw::max_part_bytes : 0))
      return fail(sw::Code::protocol_error), false;
    const auto [first, second, third] = prefix.part_bytes;
    std::size_t at = sizeof prefix + prefix.header_bytes;
    if (received_.size() < at + first + second + third) return false;

    sw::Frame frame;
    if (!frame.header.ParseFromArray(&received_[sizeof prefix],
                                     static_cast<int>(prefix.header_bytes)))
      return fail(sw::Code::protocol_error), false;
    const auto loan =
        loans_.extract(frame.header.is_reply() ? frame.header.loan() : frame.header.landing());
    for (std::size_t i = 0; i < sw::frame_parts; at += prefix.part_bytes[i++]) {
      const bool lands = i == 0 && loan && loan.mapped().size() == first;
      const sw::MutableBytes part =
          lands ? loan.mapped() : sw::allocate_bytes(prefix.part_bytes[i]);
      std::copy_n(received_.data() + at, part.size(), part.as<char>().data());
      frame.parts[i] = part;
    }
    received_.erase(0, at);
    ++counters_.frames;
    observer_->on_frame(std::move(frame));
    return true;
  }

  sw::Loop& loop_;
  Unix::socket socket_;
  sw::BrokerCounters& counters_;
  Observer* observer_ = nullptr;  // Null once the link is closed.
  bool is_trusted_ = false;
  std::map<std::uint64_t, sw::MutableBytes> loans_;
  std::string unsent_;
  std::string received_;
  std::array<char, 65'536> chunk_{};
};

class UnixListener final : public sw::Listener {
 public:
  using Accept = std::function<void(Unix::socket)>;

  UnixListener(Unix::acceptor acceptor, sw::Address address, Accept accept)
      : acceptor_(std::make_shared<Unix::acceptor>(std::move(acceptor))),
        address_(std::move(address)) {
    await_link(acceptor_, std::move(accept));
  }

  sw::Address address() const override { return address_; }

 private:
  static void await_link(const std::shared_ptr<Unix::acceptor>& acceptor, Accept accept) {
    acceptor->async_accept([weak = std::weak_ptr(acceptor), accept = std::move(accept)](
                               const error_code& error, Unix::socket socket) {
      if (weak.expired()) return;
      await_link(weak.lock(), accept);
      if (!error) accept(std::move(socket));
    });
  }

  std::shared_ptr<Unix::acceptor> acceptor_;
  sw::Address address_;
};

class UnixBroker final : public sw::Broker {
 public:
  explicit UnixBroker(sw::AsioLoop& loop) : loop_(loop) {}

  // No other host can reach a Unix socket, so any `Reach` allows it.
  sw::Result<std::unique_ptr<sw::Listener>> listen(const sw::Address& address, Reach /*reach*/,
                                                   Accept accept) override {
    Unix::acceptor acceptor(loop_.io(), Unix());
    sw::Address bound = address;
    error_code error;
    do {
      if (address.port == 0) bound.port = static_cast<std::uint16_t>(1 + (loop_.random() % 65'535));
      acceptor.bind(endpoint_of(bound), error);
    } while (address.port == 0 && error == boost::asio::error::address_in_use);
    if (error) return sw::Status(sw::Code::system_error, error.message());
    acceptor.listen();
    return {std::make_unique<UnixListener>(
        std::move(acceptor), bound,
        [this, accept](Unix::socket socket) { accept(link_over(std::move(socket))); })};
  }

  std::shared_ptr<sw::Link> connect(const sw::Address& address) override {
    Unix::socket socket(loop_.io());
    error_code error;
    socket.connect(endpoint_of(address), error);
    if (error) socket.close(error);
    return link_over(std::move(socket));
  }

 private:
  std::shared_ptr<sw::Link> link_over(Unix::socket socket) {
    return std::make_shared<UnixLink>(loop_, std::move(socket), counters());
  }

  sw::AsioLoop& loop_;
};

}  // namespace example

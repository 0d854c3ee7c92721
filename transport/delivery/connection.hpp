#pragma once

#include "transport/broker.hpp"
#include "transport/delivery/handshake.hpp"

namespace shardwire {

/// Brings a link up: dials until someone answers, and shakes hands.
class Connection final : Link::Observer {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual void on_up() = 0;
    /// These two may destroy the connection.
    virtual void on_frame(Frame&& frame) = 0;
    virtual void on_down(const Status& cause) = 0;
  };

  enum class Retry : std::uint8_t { no, until_answered };

  Connection(Loop& loop, Credentials credentials, Owner& owner)
      : loop_(loop), credentials_(std::move(credentials)), owner_(owner) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override { close(); }

  void dial(Broker& broker, Address address, Retry retry);
  void accept(std::shared_ptr<Link> link);
  void close();

  /// The link, while it is up. Else null.
  Link* link() const { return handshake_ && handshake_->done() ? link_.get() : nullptr; }

  /// Why it is not up yet.
  const Status& last_error() const { return last_error_; }

 private:
  void open(std::shared_ptr<Link> link, Handshake::Side side);
  void on_frame(Frame&& frame) override;
  void on_broken(const Status& cause) override;

  Loop& loop_;
  Credentials credentials_;
  Owner& owner_;
  std::shared_ptr<Link> link_;
  std::optional<Handshake> handshake_;
  Status last_error_{Code::unreachable, "no answer"};
  Timer timer_;
  Task redial_;
  Duration backoff_ = std::chrono::milliseconds(5);
};

}  // namespace shardwire

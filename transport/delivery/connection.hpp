#pragma once

#include <shardwire/broker/link.hpp>

#include "transport/delivery/handshake.hpp"

namespace shardwire {

/// One link, from its handshake until it breaks or this is destroyed.
class Connection final : Link::Observer {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    /// The other end has proved the token. A failure refuses it, and is sent to it.
    virtual Status admit(const wire::Hello& /*hello*/) { return {}; }
    /// These three may destroy the connection.
    virtual void on_up() = 0;
    virtual void on_frame(Frame&& frame) = 0;
    virtual void on_broken(const Status& cause) = 0;
  };

  Connection(Loop& loop, std::shared_ptr<Link> link, Handshake handshake, Owner& owner);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override { link_->close(); }

  void hand_to(Owner& owner) { owner_ = &owner; }

  /// Null until it is up.
  Link* link() const { return handshake_.done() ? link_.get() : nullptr; }
  /// Once it is up.
  const wire::Hello& their_hello() const { return handshake_.theirs(); }

 private:
  void on_frame(Frame&& frame) override;
  void on_broken(const Status& cause) override { owner_->on_broken(cause); }

  std::shared_ptr<Link> link_;
  Handshake handshake_;
  Owner* owner_;
  Timer deadline_;
};

}  // namespace shardwire

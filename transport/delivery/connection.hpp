#pragma once

#include <shardwire/broker/link.hpp>

#include "transport/delivery/handshake.hpp"

namespace shardwire {

/// Runs the handshake on one link, then passes its frames to the owner. Closes it when destroyed.
class Connection final : Link::Observer {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    /// Called once the peer has proved the job token. A failure is sent to the peer and refuses it.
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

  /// Null until the handshake is done.
  Link* link() const { return handshake_.done() ? link_.get() : nullptr; }
  /// Valid once the handshake is done.
  const wire::Hello& peer_hello() const { return handshake_.theirs(); }

 private:
  void on_frame(Frame&& frame) override;
  void on_broken(const Status& cause) override { owner_->on_broken(cause); }

  std::shared_ptr<Link> link_;
  Handshake handshake_;
  Owner* owner_;
  Timer deadline_;
};

}  // namespace shardwire

#include "transport/delivery/connection.hpp"

#include "proto/failure.hpp"

namespace shardwire {

Connection::Connection(Loop& loop, std::shared_ptr<Link> link, Handshake handshake, Owner& owner)
    : link_(std::move(link)),
      handshake_(std::move(handshake)),
      owner_(&owner),
      deadline_(loop.at(loop.now() + handshake_time,
                        [this] { on_broken({Code::unreachable, "no answer"}); })) {
  link_->start(*this);
  if (handshake_.side() == Handshake::Side::dialer) link_->send({handshake_.hello()});
}

void Connection::on_frame(Frame&& frame) {
  if (handshake_.done()) return owner_->on_frame(std::move(frame));
  const auto answer = handshake_.answer(frame.header);
  const Status verdict = handshake_.done() ? owner_->admit(peer_hello()) : answer.status();
  if (!verdict.ok()) {
    Frame refusal;
    *refusal.header.mutable_failure() = to_wire(verdict);
    link_->send(refusal);
    return on_broken(verdict);
  }
  if (answer.value()) link_->send({*answer.value()});
  if (!handshake_.done()) return;
  deadline_ = {};
  link_->trust();
  owner_->on_up();
}

}  // namespace shardwire

#include "transport/delivery/connection.hpp"

#include "proto/failure.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

constexpr Duration handshake_time = 30s;
constexpr Duration max_backoff = 250ms;

}  // namespace

void Connection::dial(Broker& broker, Address address, Retry retry) {
  Task attempt = [this, &broker, address = std::move(address)] {
    open(broker.connect(address), Handshake::Side::dialer);
    link_->send({handshake_->hello()});
  };
  attempt();
  if (retry == Retry::until_answered) redial_ = std::move(attempt);
}

void Connection::accept(std::shared_ptr<Link> link) {
  open(std::move(link), Handshake::Side::listener);
}

void Connection::open(std::shared_ptr<Link> link, Handshake::Side side) {
  link_ = std::move(link);
  handshake_.emplace(side, credentials_, loop_);
  timer_ = loop_.at(loop_.now() + handshake_time,
                    [this] { on_broken({Code::unreachable, "no answer"}); });
  link_->start(*this);
}

void Connection::close() {
  timer_ = {};
  if (link_) std::exchange(link_, nullptr)->close();
}

void Connection::on_frame(Frame&& frame) {
  if (handshake_->done()) {
    owner_.on_frame(std::move(frame));
    return;
  }
  const auto answer = handshake_->answer(frame.header);
  if (!answer.ok()) {
    Frame refusal;
    *refusal.header.mutable_failure() = to_wire(answer.status());
    link_->send(refusal);
    on_broken(answer.status());
    return;
  }
  if (answer.value()) link_->send({*answer.value()});
  if (handshake_->done()) {
    timer_ = {};
    redial_ = nullptr;
    link_->trust();
    owner_.on_up();
  }
}

void Connection::on_broken(const Status& cause) {
  close();
  last_error_ = cause;
  if (redial_ && cause.code() == Code::unreachable) {
    timer_ = loop_.at(loop_.now() + backoff_, redial_);
    backoff_ = std::min(2 * backoff_, max_backoff);
  } else {
    owner_.on_down(cause);
  }
}

}  // namespace shardwire

#include "transport/delivery/peer.hpp"

#include "proto/failure.hpp"

namespace shardwire {
namespace {

using std::chrono::microseconds;

// Answering a little early lets the sender hear why, not only that, its time is up.
Time answer_by(Time now, std::uint64_t patience_us) {
  const Duration patience = after(now, microseconds(patience_us)) - now;
  return now + patience - std::min<Duration>(patience / 10, std::chrono::milliseconds(100));
}

}  // namespace

Peer::Peer(Endpoint& endpoint, PeerId id, std::string name)
    : endpoint_(endpoint),
      id_(id),
      name_(std::move(name)),
      connection_(endpoint.loop_, endpoint.credentials_, *this) {}

void Peer::dial(Broker& broker, const Address& address, Connection::Retry retry) {
  connection_.dial(broker, address, retry);
}

void Peer::accept(std::shared_ptr<Link> link) {
  accepted_ = true;
  connection_.accept(std::move(link));
}

std::uint64_t Peer::request(Outgoing&& request) {
  if (!ended_.ok()) {
    report(request.tag, false, ended_);
    return 0;
  }
  const std::uint64_t number = ++last_number_;
  Pending& pending = pending_[number];
  pending.cost = request.frame.payload_bytes() + request.reply_bytes + request_overhead_bytes;
  pending.request = std::move(request);
  pending.deadline =
      endpoint_.loop_.at(pending.request.deadline, [this, number] { expire(number); });
  Stream& stream = streams_[pending.request.frame.header.stream()];
  stream.waiting.insert(number);
  send_waiting(stream);
  return number;
}

void Peer::send_waiting(Stream& stream) {
  Link* link = connection_.link();
  while (link != nullptr && !stream.waiting.empty()) {
    const std::uint64_t number = *stream.waiting.begin();
    Pending& pending = pending_.at(number);
    if (stream.credit_used != 0 && stream.credit_used + pending.cost > stream_credit_bytes) return;
    stream.waiting.erase(stream.waiting.begin());
    stream.credit_used += pending.cost;
    stream.under_way.emplace(++stream.last_sent, number);
    pending.sent = true;

    Frame frame = std::move(pending.request.frame);
    const Duration patience = std::max(pending.request.deadline - endpoint_.loop_.now(), {});
    frame.header.set_sequence(stream.last_sent);
    frame.header.set_patience_us(std::chrono::duration_cast<microseconds>(patience).count());
    if (!frame.loan.empty()) {
      frame.header.set_loan(number);
      link->lend(number, std::move(frame.loan));
    }
    link->send(frame);
  }
}

bool Peer::withdraw(std::uint64_t number) {
  const auto found = pending_.find(number);
  if (found == pending_.end()) return number != 0;
  Pending& pending = found->second;
  if (pending.sent) {
    revoke_loan(number);
    pending.wanted = false;
    pending.deadline = {};
    return true;
  }
  streams_.at(pending.request.frame.header.stream()).waiting.erase(number);
  pending_.erase(found);
  return false;
}

void Peer::revoke_loan(std::uint64_t number) {
  if (const auto found = pending_.find(number); found != pending_.end()) {
    found->second.request.frame.loan = {};
    if (Link* link = connection_.link()) link->revoke(number);
  }
}

void Peer::expire(std::uint64_t number) {
  const Tag tag = pending_.at(number).request.tag;
  const bool sent = withdraw(number);
  report(tag, sent,
         was_up_ ? failure(Code::timed_out, "{} did not answer in time", name_)
                 : failure(Code::timed_out, "could not reach {} in time: {}", name_,
                           connection_.last_error().message()));
}

void Peer::report(Tag tag, bool sent, Status status) const {
  endpoint_.recipient_.deliver(
      Reply{tag, sent ? Reply::Fate::unknown : Reply::Fate::unsent, std::move(status), {}});
}

void Peer::reply(const ReturnAddress& to, Frame&& frame) {
  frame.header.set_is_reply(true);
  frame.header.set_stream(to.stream);
  frame.header.set_sequence(to.sequence);
  frame.header.set_loan(to.loan);
  if (Link* link = connection_.link()) link->send(frame);
}

void Peer::on_up() {
  was_up_ = true;
  for (auto& [id, stream] : streams_) send_waiting(stream);
}

void Peer::on_frame(Frame&& frame) {
  Stream& stream = streams_[frame.header.stream()];
  if (frame.header.is_reply()) {
    receive_reply(stream, std::move(frame));
  } else {
    receive_request(stream, std::move(frame));
  }
}

void Peer::receive_request(Stream& stream, Frame&& frame) {
  const wire::Header& header = frame.header;
  if (header.sequence() != ++stream.last_received) {
    on_down({Code::protocol_error, "it sent a request out of order"});
    return;
  }
  const ReturnAddress from{id_, header.stream(), header.sequence(), header.loan(),
                           answer_by(endpoint_.loop_.now(), header.patience_us())};
  endpoint_.recipient_of(from.stream).deliver(Request{from, std::move(frame)});
}

void Peer::receive_reply(Stream& stream, Frame&& frame) {
  const auto asked = stream.under_way.extract(frame.header.sequence());
  if (!asked) {
    on_down({Code::protocol_error, "it answered a request that was never made"});
    return;
  }
  revoke_loan(asked.mapped());  // In case the reply did not name it.
  const auto entry = pending_.extract(asked.mapped());
  const Pending& pending = entry.mapped();
  stream.credit_used -= pending.cost;
  if (pending.wanted) {
    Status status;
    if (frame.header.has_failure()) status = within(name_, from_wire(frame.header.failure()));
    endpoint_.recipient_.deliver(
        Reply{pending.request.tag, Reply::Fate::answered, std::move(status), std::move(frame)});
  }
  send_waiting(stream);
}

void Peer::on_down(const Status& cause) {
  end(within(fmt::format("{} {}", was_up_ ? "lost" : "could not connect to", name_), cause));
  if (was_up_ || !accepted_) endpoint_.recipient_.deliver(PeerLost{id_, ended_});
  // A dialed peer stays, to tell later requests why they fail.
  if (accepted_) endpoint_.peers_.erase(endpoint_.peers_.find(id_));
}

void Peer::end(const Status& cause) {
  if (ended_.ok()) ended_ = cause;
  connection_.close();
  streams_.clear();
  for (const auto& [number, pending] : std::exchange(pending_, {})) {
    if (pending.wanted) report(pending.request.tag, pending.sent, ended_);
  }
}

}  // namespace shardwire

#include "transport/delivery/peer.hpp"

#include "proto/failure.hpp"
#include "transport/delivery/durable_links.hpp"

namespace shardwire {
namespace {

using std::chrono::microseconds;

constexpr std::size_t streams_between_sweeps = 256;
constexpr int checks_before_probe = 3;
constexpr int max_stall_doublings = 4;

/// A request that does nothing, and that the peer's delivery layer answers at once.
wire::Header empty_request(std::uint64_t stream) {
  wire::Header header;
  header.set_stream(stream);
  header.mutable_withdrawn();
  return header;
}

// Answering a little before the sender's deadline lets it report why the request timed out.
Time answer_by(const Clock& clock, std::uint64_t patience_us) {
  if (patience_us == 0) return never;
  const Time now = clock.now();
  const Duration patience = after(now, microseconds(patience_us)) - now;
  return now + patience - std::min<Duration>(patience / 10, std::chrono::milliseconds(100));
}

}  // namespace

Peer::Peer(Endpoint& endpoint, PeerId id, std::string name,
           std::optional<std::uint64_t> incarnation)
    : endpoint_(endpoint),
      id_(id),
      name_(std::move(name)),
      incarnation_(incarnation),
      channel_(endpoint.loop_, endpoint.credentials_, *this) {}

// After a restart, start above all sequence numbers that the previous process may have used, since
// the peer may remember them. A peer of revision 0 cannot skip numbers, but does not outlive a
// restart either.
void Peer::skip_earlier_sequences() {
  if (endpoint_.durable_ != nullptr && channel_.peer_revision() != 0)
    highest_forgotten_sequence_ = endpoint_.durable_->first_number_;
}

void Peer::send(const Frame& frame) {
  DurableLinks* const durable = endpoint_.durable_;
  if (durable != nullptr && (frame.header.is_reply() || durable->is_stored(frame.header.stream())))
    return durable->hold(*this, frame);
  channel_.link()->send(frame);
}

void Peer::note_change(std::uint64_t stream) const {
  if (endpoint_.durable_ != nullptr && endpoint_.durable_->is_stored(stream) && !is_mirror())
    endpoint_.durable_->note_change(id_);
}

std::uint64_t Peer::request(Outgoing&& request) {
  if (!ended_.ok()) {
    request.then.fail(Reply::Fate::unsent, ended_);
    return 0;
  }
  const std::uint64_t number = ++last_number_;
  Pending& pending = pending_.try_emplace(pending_.end(), number, std::move(request))->second;
  SendingEnd& stream = sending_end(pending.request.frame.header.stream());
  note_change(pending.request.frame.header.stream());
  if (!stream.waiting.empty() || !try_send(stream, number, pending)) {
    stream.waiting.insert(number);
    channel_.start_dialing();
  }
  if (pending.request.deadline != never)
    pending.deadline =
        endpoint_.loop_.at(pending.request.deadline, [this, number] { expire(number); });
  return number;
}

SendingEnd& Peer::sending_end(std::uint64_t stream) {
  if (const auto found = sending_.find(stream); found != sending_.end()) return found->second;
  if (stream != delivery_stream && sending_.size() >= streams_before_sweep_) forget_idle_streams();
  SendingEnd& end = sending_[stream];
  // The peer may still remember a stream that we forgot, so start above every number used so far.
  if (stream != delivery_stream) end.last_sent = highest_forgotten_sequence_;
  return end;
}

// Each table and each group has a stream. This layer is not told when a table or group goes away,
// so it forgets the streams that were not used between two sweeps, and tells the peer to do so too.
void Peer::forget_idle_streams() {
  if (channel_.peer_revision() == 0) return;
  wire::Header notice;
  for (auto next = sending_.begin(); next != sending_.end();) {
    auto& [id, stream] = *next;
    if (std::exchange(stream.was_used, false) || id == delivery_stream ||
        !stream.under_way.empty() || !stream.waiting.empty()) {
      ++next;
      continue;
    }
    wire::IdleStreams::Stream& entry = *notice.mutable_idle_streams()->add_streams();
    entry.set_id(id);
    entry.set_last_sequence(stream.last_sent);
    highest_forgotten_sequence_ = std::max(highest_forgotten_sequence_, stream.last_sent);
    next = sending_.erase(next);
  }
  streams_before_sweep_ = sending_.size() + streams_between_sweeps;
  if (!notice.has_idle_streams()) return;
  notice.set_stream(delivery_stream);
  send_own_request(sending_end(delivery_stream), std::move(notice));
}

// Keeps a stream if a later request on it has overtaken the notice.
void Peer::forget(const wire::IdleStreams& idle) {
  for (const wire::IdleStreams::Stream& stream : idle.streams()) {
    const auto found = receiving_.find(stream.id());
    if (found == receiving_.end() || found->second.last_received() > stream.last_sequence())
      continue;
    found->second.end();
    receiving_.erase(found);
  }
}

// Sends a request of the delivery layer's own, ahead of the requests that wait for credit.
void Peer::send_own_request(SendingEnd& stream, wire::Header header) {
  const std::uint64_t number = ++last_number_;
  Pending& pending = pending_.try_emplace(number, Outgoing{{std::move(header)}}).first->second;
  if (!try_send(stream, number, pending)) stream.waiting.insert(number);
}

bool Peer::try_send(SendingEnd& stream, std::uint64_t number, Pending& pending) {
  if (channel_.link() == nullptr || !stream.has_credit_for(pending.cost)) return false;
  if (pending.request.finish) std::exchange(pending.request.finish, nullptr)(pending.request.frame);
  stream.enter(number, pending.cost, pending.request.frame.header);
  pending.sent = true;
  note_change(pending.request.frame.header.stream());
  if (stream_to_acknowledge_) acknowledge_posts();
  transmit(number, pending);
  return true;
}

void Peer::send_waiting(SendingEnd& stream) {
  for (auto next = stream.waiting.begin();
       next != stream.waiting.end() && try_send(stream, *next, pending_.at(*next));) {
    next = stream.waiting.erase(next);
  }
}

// A loan is valid on one link only. The reply to a resent request goes to a new buffer instead.
void Peer::transmit(std::uint64_t number, Pending& pending) {
  Frame& frame = pending.request.frame;
  has_unconfirmed_frames_ |= frame.header.is_post();
  if (pending.request.deadline != never) {
    const Duration patience =
        std::max<Duration>(pending.request.deadline - endpoint_.loop_.now(), microseconds(1));
    frame.header.set_patience_us(std::chrono::duration_cast<microseconds>(patience).count());
  }
  if (frame.header.has_timing())
    frame.header.mutable_timing()->set_sent_ns(endpoint_.loop_.now().time_since_epoch().count());
  if (!frame.loan.empty()) {
    frame.header.set_loan(number);
    channel_.link()->lend(number, std::exchange(frame.loan, {}));
  }
  send(frame);
}

bool Peer::withdraw(std::uint64_t number) {
  const auto found = pending_.find(number);
  if (found == pending_.end()) return number != 0;
  Pending& pending = found->second;
  Frame& frame = pending.request.frame;
  // A request with no payload is cheap to keep, and a cancellation that follows may depend on it.
  const bool has_payload = frame.payload_bytes() != 0 || pending.request.bytes != 0;
  if (has_payload && !pending.sent) {
    sending_.at(frame.header.stream()).waiting.erase(number);
    pending_.erase(found);
    return false;
  }
  revoke_loan(number);
  pending.request.then = {};
  pending.deadline = {};
  if (has_payload) {  // If it has to be resent, send only its sequence number.
    frame.parts = {};
    frame.header.mutable_withdrawn();
  }
  return true;
}

void Peer::revoke_loan(std::uint64_t number) {
  if (const auto found = pending_.find(number); found != pending_.end()) {
    found->second.request.frame.loan = {};
    if (Link* link = channel_.link()) link->revoke(number);
  }
}

void Peer::expire(std::uint64_t number) {
  Continuation then = std::exchange(pending_.at(number).request.then, {});
  const bool sent = withdraw(number);
  then.fail(sent ? Reply::Fate::unknown : Reply::Fate::unsent,
            channel_.link() != nullptr
                ? failure(Code::timed_out, "{} did not answer in time", name_)
                : failure(Code::timed_out, "could not reach {} in time: {}", name_,
                          channel_.last_error().message()));
}

void Peer::reply(const ReturnAddress& to, Frame&& frame) {
  if (!ended_.ok()) return;
  frame.header.set_is_reply(true);
  frame.header.set_stream(to.stream);
  frame.header.set_sequence(to.sequence);
  frame.header.set_loan(to.loan);
  frame.header.set_priority(to.priority);
  if (to.arrived != never)
    frame.header.mutable_timing()->set_held_ns((endpoint_.loop_.now() - to.arrived).count());
  has_unconfirmed_frames_ = true;
  note_change(to.stream);
  if (channel_.link() != nullptr) send(frame);
  if (const auto stream = receiving_.find(to.stream); stream != receiving_.end())
    stream->second.keep(std::move(frame));
}

bool Peer::has_room_for_reply(std::uint64_t stream) const {
  const auto found = receiving_.find(stream);
  // An older peer acknowledges replies only with its next request, which may never come.
  return found == receiving_.end() || found->second.has_room_for_replies() ||
         channel_.peer_revision() == 0;
}

// Replies get no answer, and posts may never be acknowledged, so both count as unconfirmed until a
// probe is sent after them. The probe's answer shows that they arrived.
bool Peer::awaits_answers() const {
  return has_unconfirmed_frames_ || std::ranges::any_of(pending_, [](const auto& entry) {
           return !entry.second.request.frame.header.is_post();
         });
}

// Silence is counted in checks and not read off the clock, so that a process which was suspended
// does not blame its links. A slow handler causes silence too, so a probe comes first.
void Peer::check_progress(Duration limit, bool expects_requests) {
  if (!ended_.ok() || !channel_.dials() || !channel_.redials_without_limit() ||
      channel_.silence_limit() != Duration::zero() || channel_.sharing() == Sharing::mapped)
    return;
  Link* link = channel_.link();
  const bool has_moved = link != nullptr && link->has_made_progress();
  const bool has_heard = std::exchange(has_heard_, false);
  if (has_heard) stalls_in_a_row_ = 0;
  if (has_heard || has_moved || !(expects_requests || awaits_answers())) {
    silent_checks_ = 0;
    return;
  }
  if (++silent_checks_ == checks_before_probe) {
    has_unconfirmed_frames_ = false;
    send_own_request(sending_end(delivery_stream), empty_request(delivery_stream));
  }
  // On a link so slow that its socket's buffer takes longer than the limit to drain, dialing again
  // only restarts the transfer. So the limit doubles after each stall in a row.
  if (silent_checks_ < checks_per_stall_limit << stalls_in_a_row_) return;
  const Status cause = failure(
      Code::unreachable, "nothing has come from {} for {} s", name_,
      std::chrono::duration<double>(limit * silent_checks_ / checks_per_stall_limit).count());
  if (!is_unreachable_) on_trouble(LinkChanged::State::unreachable, cause);
  if (link == nullptr) return;
  stalls_in_a_row_ = std::min(stalls_in_a_row_ + 1, max_stall_doublings);
  channel_.reset({Code::unreachable, "its link made no progress"});
}

void Peer::note_reachable(const Status& cause) {
  if (std::exchange(is_unreachable_, false)) on_trouble(LinkChanged::State::reachable, cause);
}

void Peer::on_up() {
  if (is_mirror()) return;
  silent_checks_ = 0;
  if (++links_ == 1 && !is_restored_) skip_earlier_sequences();
  note_change(0);
  note_reachable({});
  LinkChanged change{id_, name_, LinkChanged::State::up, {}};
  const std::span<const Route> passed = channel_.skipped_routes();
  if (channel_.dials() && std::exchange(chosen_route_, passed.size()) != passed.size())
    change.new_route = {channel_.address().scheme, {passed.begin(), passed.end()}};
  for (auto& [id, stream] : sending_) {
    change.resent += stream.under_way.size();
    for (const auto& [sequence, number] : stream.under_way) transmit(number, pending_.at(number));
    send_waiting(stream);
  }
  endpoint_.recipient_->deliver(std::move(change));
}

void Peer::on_trouble(LinkChanged::State state, const Status& cause) {
  if (is_mirror()) return;
  is_unreachable_ |= state == LinkChanged::State::unreachable;
  endpoint_.recipient_->deliver(LinkChanged{id_, name_, state, cause});
}

void Peer::add_to(Backlog& backlog) const {
  for (const auto& [number, pending] : pending_) {
    const wire::Header& header = pending.request.frame.header;
    if (!header.is_post() && header.stream() < backlog.end_stream)
      ++(pending.sent ? backlog.under_way : backlog.waiting);
  }
  for (const auto& [id, stream] : receiving_)
    backlog.unanswered += id < backlog.end_stream ? stream.unanswered() : 0;
}

void Peer::on_frame(Frame&& frame) {
  has_heard_ = true;
  if (frame.header.is_reply()) {
    receive_reply(std::move(frame));
  } else {
    receive_request(std::move(frame));
  }
}

void Peer::receive_request(Frame&& frame) {
  using Kind = ReceivingEnd::Arrival::Kind;
  const wire::Header& header = frame.header;
  if (is_mirror() && !header.has_withdrawn() && !header.has_idle_streams() &&
      !endpoint_.mirror_may_ask_(header)) {
    const Status cause(Code::refused, "a mirror's link may only read");
    channel_.close(cause);
    return on_lost(cause, {});
  }
  const auto [kind, answer] = receiving_[header.stream()].receive(header, is_restored_);
  if (kind == Kind::after_gap) return channel_.reset({Code::unreachable, "a request went missing"});
  if (kind == Kind::past_credit)
    return channel_.reset({Code::protocol_error, "it sent more than its credit"});
  if (header.is_post()) count_post(frame);
  if (kind == Kind::repeat && answer == nullptr) return;

  const ReturnAddress from{id_,
                           header.stream(),
                           header.sequence(),
                           header.loan(),
                           answer_by(endpoint_.loop_, header.patience_us()),
                           header.priority(),
                           header.has_timing() ? endpoint_.loop_.now() : never};
  if (header.has_idle_streams()) forget(header.idle_streams());
  if (header.has_withdrawn() || header.has_idle_streams()) return reply(from, {});
  if (answer != nullptr && !answer->had_rows) return send(answer->reply);
  auto earlier = answer != nullptr ? std::make_shared<const Frame>(answer->reply) : nullptr;
  endpoint_.recipient_of(from.stream).deliver(from, std::move(frame), std::move(earlier));
}

void Peer::count_post(const Frame& post) {
  if (endpoint_.durable_ != nullptr) endpoint_.durable_->note_post();
  const std::size_t cost = receiving_[post.header.stream()].count_post(post.payload_bytes());
  if (cost >= acknowledged_post_bytes) stream_to_acknowledge_ = post.header.stream();
  const bool saves_calls = channel_.sharing() != Sharing::mapped;
  if (cost >= (saves_calls ? 4 : 1) * acknowledged_post_bytes) acknowledge_posts();
}

void Peer::acknowledge_posts() {
  Frame reply;
  reply.header.set_is_reply(true);
  reply.header.set_stream(*std::exchange(stream_to_acknowledge_, std::nullopt));
  reply.header.set_answered_through(receiving_[reply.header.stream()].acknowledge_posts());
  send(reply);
}

void Peer::release_posts(SendingEnd& stream, std::uint64_t through) {
  for (auto it = stream.under_way.begin(); it != stream.under_way.end() && it->first <= through;) {
    const auto pending = pending_.find(it->second);
    if (!pending->second.request.frame.header.is_post()) {
      ++it;
      continue;
    }
    stream.credit_used -= pending->second.cost;
    pending_.erase(pending);
    it = stream.under_way.erase(it);
  }
  send_waiting(stream);
}

void Peer::receive_reply(Frame&& frame) {
  const std::uint64_t stream_id = frame.header.stream();
  const auto found = sending_.find(stream_id);
  if (frame.header.sequence() >
      (found == sending_.end() ? highest_forgotten_sequence_ : found->second.last_sent)) {
    return channel_.reset({Code::protocol_error, "it answered a request that was never made"});
  }
  if (found == sending_.end()) return;
  SendingEnd& stream = found->second;
  if (frame.header.sequence() == 0) return release_posts(stream, frame.header.answered_through());
  const auto asked = stream.under_way.extract(frame.header.sequence());
  if (!asked) return;  // The peer answered both the request and its resent copy.
  stream.answered.push_back(asked.key());
  stream.answered_bytes += kept_bytes_of(frame);
  const auto entry = pending_.extract(asked.mapped());
  Pending& pending = entry.mapped();
  // Revoke the loan, in case the reply did not use it.
  if (pending.request.frame.header.loan() != 0) channel_.link()->revoke(asked.mapped());
  stream.credit_used -= pending.cost;
  if (const wire::Header& request = pending.request.frame.header; request.has_timing()) {
    frame.header.mutable_timing()->set_sent_ns(request.timing().sent_ns());
    frame.header.mutable_timing()->set_peer(name_);
  }
  Status status;
  if (frame.header.has_failure()) status = within(name_, from_wire(frame.header.failure()));
  auto refused = status.code() == Code::wrong_shard
                     ? std::make_shared<Frame>(std::move(pending.request.frame))
                     : nullptr;
  pending.request.then.deliver(Reply::Fate::answered, std::move(status), std::move(frame),
                               std::move(refused));
  send_waiting(stream);
  // Acknowledge large replies at once. The answered request has freed the credit for this.
  if (stream.answered_bytes >= acknowledged_reply_bytes)
    send_own_request(stream, empty_request(stream_id));
}

void Peer::on_lost(const Status& cause, Time since) {
  end(within(fmt::format("{} {}", channel_.was_up() ? "lost" : "could not connect to", name_),
             cause),
      {});
  if (!is_mirror()) endpoint_.recipient_->deliver(PeerLost{id_, ended_, since});
  endpoint_.forget_if_unneeded(id_);
}

void Peer::end(const Status& cause, const Status& goodbye) {
  if (ended_.ok()) ended_ = cause;
  channel_.close(goodbye);
  note_reachable(ended_);
  sending_.clear();
  for (auto& [id, stream] : std::exchange(receiving_, {})) stream.end();
  for (auto& [number, pending] : std::exchange(pending_, {}))
    pending.request.then.fail(pending.sent ? Reply::Fate::unknown : Reply::Fate::unsent, ended_);
}

}  // namespace shardwire

#include "actors/shard/chain.hpp"

#include <shardwire/resource.hpp>

#include "actors/protocol/streams.hpp"

namespace shardwire {
namespace {

constexpr int checks_per_patience = 10;

}  // namespace

bool Chain::set_successor(const wire::Chain::Successor& successor) {
  successor_.set_patience_ms(successor.patience_ms());
  if (successor.link() == successor_.link()) return false;
  withdraw_records();
  successor_ = successor;
  is_link_current_ = std::make_shared<bool>();
  shares_memory_.reset();
  has_reported_failure_ = false;
  unanswered_ = silent_checks_ = 0;
  peer_ = 0;
  is_open_ = successor.link() != 0 && !successor.is_new();
  if (successor.link() != 0) {
    const Status dialed = status_of_running([&] { peer_ = host_.peer_for(successor.host()); });
    if (!dialed.ok()) fail_successor(dialed);
  }
  if (!is_open_) {
    records_.clear();
    unacknowledged_bytes_ = 0;
    broken_.reset();
  }
  if (broken_) report(wire::CopyReport::CANNOT_RECORD, link(), *broken_);
  for (Sent& record : records_) send_record(record);
  release();
  return true;
}

// The empty record tells the new copy which sequence number comes next.
void Chain::open() {
  is_open_ = true;
  Frame record;
  record.header.mutable_record()->set_sequence(last_);
  keep_and_send(std::move(record));
}

void Chain::withdraw_records() {
  for (const Sent& record : records_) record.ticket.withdraw();
}

void Chain::append(Frame record, bool is_lazy) {
  if (!is_open_ || broken_) return;
  record.header.mutable_record()->set_sequence(++last_);
  if (!is_lazy) last_awaited_ = last_;
  keep_and_send(std::move(record));
}

// The parts are copied, because the predecessor may reuse their memory once it has left the chain.
void Chain::forward(const Frame& record) {
  last_awaited_ = last_ = record.header.record().sequence();
  if (!is_open_ || broken_) return;
  try {
    Frame copy{record.header};
    copy.header.clear_also_answered();
    for (std::size_t i = 0; i < frame_parts; ++i) copy.parts[i] = copy_of(record.parts[i].span());
    keep_and_send(std::move(copy));
  } catch (const std::bad_alloc& error) {
    break_off(failure_from(error));
  }
}

void Chain::keep_and_send(Frame record) {
  last_renewal_ = host_.context.loop.now();
  Sent& sent = records_.emplace_back(Sent{last_, std::move(record), last_renewal_});
  unacknowledged_bytes_ += sent.frame.payload_bytes();
  send_record(sent);
}

void Chain::send_record(Sent& record) {
  record.ticket =
      send(record.frame, [this, sequence = record.sequence] { on_acknowledged(sequence); });
}

void Chain::send_to_new_copy(Frame record, Task then) {
  record.header.mutable_record();
  send(std::move(record), std::move(then));
}

Ticket Chain::send(Frame record, Task then) {
  record.header.set_stream(first_record_stream | link());
  record.header.mutable_addressee()->set_shard(shard_);
  record.header.mutable_addressee()->set_term(link());
  auto on_reply = [this, weak = std::weak_ptr(is_link_current_),
                   then = std::move(then)](const Reply& reply) {
    if (weak.expired()) return;
    --unanswered_;
    silent_checks_ = 0;
    // After `wrong_term` the scheduler has changed the chain, and is about to tell us.
    if (reply.frame.header.has_wrong_term()) return;
    if (!reply.status.ok()) return fail_successor(reply.status);
    if (!shares_memory_) shares_memory_ = host_.endpoint.describe(peer_).sharing != Sharing::none;
    if (then && !has_reported_failure_) then();
  };
  ++unanswered_;
  if (!std::exchange(is_watching_, true)) watch_progress();
  const std::size_t bytes = record.payload_bytes() + 1;  // Never 0, so that it can be withdrawn.
  return host_.endpoint.request(
      peer_, {std::move(record), bytes, never, host_.context.then(std::move(on_reply))});
}

void Chain::on_acknowledged(std::uint64_t sequence) {
  for (; !records_.empty() && records_.front().sequence <= sequence; records_.pop_front()) {
    lease_start_ = records_.front().made;
    unacknowledged_bytes_ -= records_.front().frame.payload_bytes();
  }
  release();
}

// Silence is counted in checks, so that a copy which was frozen does not blame its successor.
void Chain::watch_progress() {
  const Duration patience = std::chrono::milliseconds(successor_.patience_ms());
  next_check_ =
      host_.context.at(host_.context.loop.now() + (patience / checks_per_patience), [this] {
        is_watching_ = unanswered_ != 0 && !has_reported_failure_;
        if (!is_watching_) return;
        if (++silent_checks_ > checks_per_patience)
          fail_successor(failure(Code::timed_out, "{} acknowledged nothing for {} ms",
                                 successor_.host().name(), successor_.patience_ms()));
        watch_progress();
      });
}

void Chain::fail_successor(const Status& cause) {
  if (!std::exchange(has_reported_failure_, true))
    report(wire::CopyReport::SUCCESSOR_HAS_FAILED, link(), cause);
}

void Chain::break_off(const Status& cause) {
  if (!is_open_ || broken_) return;
  broken_ = cause;
  report(wire::CopyReport::CANNOT_RECORD, link(), cause);
}

void Chain::report(wire::CopyReport::Kind kind, std::uint64_t term, const Status& cause) const {
  wire::Header header;
  wire::CopyReport& report = *header.mutable_copy_report();
  report.set_kind(kind);
  report.set_shard(shard_);
  report.set_term(term);
  if (!cause.ok()) *report.mutable_cause() = to_wire(cause);
  host_.endpoint.post(host_.scheduler, replication_stream, std::move(header));
}

bool Chain::may_send(std::uint64_t sequence) const {
  return !is_holding_ && !broken_ && (records_.empty() || records_.front().sequence > sequence);
}

void Chain::reply(const ReturnAddress& to, Frame&& frame) {
  if (held_.empty() && may_send(last_awaited_)) return host_.endpoint.reply(to, std::move(frame));
  held_.push_back({last_awaited_, to, std::move(frame)});
}

// The clock is read after the request was served, so a freeze in between cannot stretch the lease.
void Chain::require_lease() {
  const Time now = host_.context.loop.now();
  if (is_open_ && now >= lease_start_ + lease_time) {
    append({});
  } else if (is_open_ && now >= last_renewal_ + (lease_time / 2)) {
    append({}, true);
  }
}

void Chain::release() {
  for (; !held_.empty() && may_send(held_.front().sequence); held_.pop_front())
    host_.endpoint.reply(held_.front().to, std::move(held_.front().frame));
}

void Chain::hold_replies_until(Time time) {
  if (time <= host_.context.loop.now()) return;
  is_holding_ = true;
  end_of_hold_ = host_.context.at(time, [this] {
    is_holding_ = false;
    release();
  });
}

void Chain::refuse_held() {
  for (const Held& held : std::exchange(held_, {}))
    host_.endpoint.reply(held.to, wrong_term_reply());
  lease_start_ = last_renewal_ = Time::min();
  for (Sent& record : records_) record.made = Time::min();
  is_holding_ = false;
  end_of_hold_ = {};
}

}  // namespace shardwire

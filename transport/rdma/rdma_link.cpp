#include "transport/rdma/rdma_link.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "proto/failure.hpp"

namespace shardwire::rdma {
namespace {

constexpr Duration linger_time = std::chrono::milliseconds(500);
// Ample time for a device to flush the receives that a disconnected queue pair had consumed.
constexpr Duration flush_time = std::chrono::milliseconds(100);

// A message's immediate data holds its `Kind`, and the credits and ring bytes that it returns.
constexpr unsigned kind_shift = 30;
constexpr unsigned credits_shift = 23;
constexpr std::uint32_t credits_mask = 0x7f;
constexpr std::uint32_t bytes_mask = (1U << credits_shift) - 1;

Status protocol_violation() {
  return {Code::protocol_error, "it does not speak Shardwire's protocol"};
}

}  // namespace

/// Runs `action`. If it throws, breaks the link and returns false.
bool RdmaLink::try_or_break(const auto& action) try {
  action();
  return true;
} catch (const std::exception& error) {
  established_ = false;
  if (std::exchange(failed_, true)) return false;
  linger_ = broker_.loop.at(broker_.loop.now(), [this, status = failure_from(error)] {
    const auto self = shared_from_this();
    continue_if_ok(status);  // Not at once, since this may be inside a call that the observer made.
    drain_and_release();
  });
  return false;
}

RdmaLink::RdmaLink(BrokerState& broker, Address target, Status setup_error)
    : StreamLink(broker.counters),
      broker_(broker),
      target_(std::move(target)),
      setup_error_(std::move(setup_error)) {}

RdmaLink::RdmaLink(BrokerState& broker, Connector::Event request)
    : StreamLink(broker.counters), broker_(broker) {
  connector_.emplace(
      broker.loop, [this](const auto& event) { on_event(event); }, std::move(request.request_id));
  read_private_data(request.data);
}

void RdmaLink::open() {
  if (!target_) {  // Accept in a later task, once the observer has had a chance to call `trust`.
    return broker_.loop.post([self = shared_from_this()] {
      if (!self->closed()) self->try_or_break([&] { self->accept(); });
    });
  }
  try_or_break([this] {
    setup_error_.value();
    connector_.emplace(broker_.loop, [this](const auto& event) { on_event(event); });
    if (broker_.traffic_class != 0) connector_->set_traffic_class(broker_.traffic_class);
    connector_->find_route(*target_, [this](const sockaddr& target) {
      return broker_.ports->source_for(target, broker_.dials++);
    });
  });
}

void RdmaLink::accept() try {
  connector_->accept(set_up());
  if (!trusted()) queues_->allow_remote_writes(false);
  queues_->ask_for_quick_retries();
} catch (const Error& error) {
  connector_->reject(error.status().message());
  throw;
}

void RdmaLink::trust() {
  StreamLink::trust();
  if (!target_ && queues_) try_or_break([this] { queues_->allow_remote_writes(true); });
}

void RdmaLink::on_event(const Connector::Event& event) {
  const auto self = shared_from_this();
  try_or_break([&] {
    if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
      if (!closed()) connector_->connect(set_up());
    } else if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
      if (target_) {
        read_private_data(event.data);
        queues_->ask_for_quick_retries();
      }
      establish();
      if (!closed()) transmit();
    } else if (event.type != RDMA_CM_EVENT_ADDR_CHANGE) {
      established_ = false;
      if (queues_) queues_->completion_queue().drain();  // Deliver the peer's last frames.
      throw Error(Connector::failure_of(event));
    }
  });
}

/// Creates the ring and the queue pair. Returns the `PrivateData` to send to the peer.
std::string RdmaLink::set_up() {
  rdma_cm_id& id = connector_->id();
  std::shared_ptr<Domain>& domain = broker_.domains[id.verbs];
  if (!domain) {
    domain = std::make_shared<Domain>(broker_.loop, *id.verbs, counters());
    broker_.loop.add_poller(domain);
  }
  domain_ = domain;
  LinkPlan plan = domain_->plan_link();
  ring_.emplace(domain_->make_buffer(plan.ring_bytes, Domain::least_ring_bytes,
                                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
  queues_.emplace(domain_, id, std::move(plan), weak_from_this());
  const PrivateData ours{reinterpret_cast<std::uintptr_t>(ring_->bytes.data()),
                         ring_->registration.remote_key(),
                         static_cast<std::uint32_t>(ring_->bytes.size()), queues_->receive_bytes()};
  return {reinterpret_cast<const char*>(&ours), sizeof ours};
}

void RdmaLink::read_private_data(const std::string& private_data) {
  std::memcpy(&theirs_, private_data.data(), std::min(private_data.size(), sizeof theirs_));
  if (!std::has_single_bit(theirs_.size) || theirs_.size < small_send_bytes) {
    throw Error(protocol_violation());
  }
}

void RdmaLink::establish() {
  if (!std::exchange(was_established_, true)) established_ = !failed_ && !closed();
}

// Lingers, because destroying the queue pair at once would lose what the device has yet to send.
void RdmaLink::shut_down() {
  pinned_views_.abandon();
  broker_.closing.insert(shared_from_this());
  linger_ = broker_.loop.at(broker_.loop.now() + (established_ ? linger_time : Duration()),
                            [this] { drain_and_release(); });
  if (!established_) return;
  try_or_break([this] {
    transmit();
    queues_->post_last();
  });
}

void RdmaLink::finish(Time deadline) {
  while (established_ && broker_.loop.now() < deadline) domain_->poll();
  release();
}

// Destroying a queue pair discards its completions, so their shared receives would never be
// reposted. A link that uses shared receives therefore disconnects and collects them first.
void RdmaLink::drain_and_release() {
  if (!queues_ || !queues_->shares_receives()) return release();
  established_ = false;
  failed_ = true;  // So that no later error or event cuts the wait short.
  connector_->disconnect();
  linger_ = broker_.loop.at(broker_.loop.now() + flush_time, [this] {
    queues_->completion_queue().drain();
    release();
  });
}

void RdmaLink::release() {
  const auto self = shared_from_this();
  established_ = false;
  linger_ = {};
  queues_.reset();
  ring_.reset();
  connector_.reset();
  domain_.reset();
  broker_.closing.erase(self);
}

void RdmaLink::on_completion(const ibv_wc& completion, std::span<const std::byte> shared) {
  // A rejected connection flushes the receives. Ignore that, as only its event gives the reason.
  if (failed_ || (!was_established_ && completion.status != IBV_WC_SUCCESS)) return;
  establish();  // The dialer's first message may arrive before the ESTABLISHED event.
  try_or_break([&] {
    if (const auto arrival = queues_->complete(completion, shared)) {
      take(*arrival);
      ++unposted_credits_;
    }
  });
}

void RdmaLink::after_completions() {
  if (failed_ || !was_established_) return;
  try_or_break([this] {
    queues_->repost_receives();
    owed_credits_ += std::exchange(unposted_credits_, 0);
    if (!closed()) transmit();
  });
  if (closed() && established_ && queues_->is_drained()) {
    established_ = false;
    linger_ = broker_.loop.at(broker_.loop.now(), [this] { drain_and_release(); });
  }
}

void RdmaLink::on_queue_failure(const Status& cause) {
  try_or_break([&] { throw Error(cause); });
}

void RdmaLink::take(const QueuePair::Arrival& arrival) {
  if (closed()) return;
  credits_ += (arrival.immediate >> credits_shift) & credits_mask;
  ring_freed_ += arrival.immediate & bytes_mask;
  const auto kind = static_cast<Kind>(arrival.immediate >> kind_shift);
  const auto ring = ring_->bytes.span().subspan(ring_read_ % ring_->bytes.size());
  const bool gives_too_much = credits_ > link_credits || ring_freed_ > ring_written_;
  if (gives_too_much) throw Error(protocol_violation());
  Status status;
  if (kind == Kind::sent) {
    status = reader().feed(arrival.sent);
  } else if (kind == Kind::in_ring && arrival.size <= ring.size()) {
    status = reader().feed(ring.first(arrival.size));
    ring_read_ += arrival.size;
    owed_bytes_ += static_cast<std::uint32_t>(arrival.size);
  } else if (kind == Kind::in_loan && trusted() && arrival.size <= reader().room().size()) {
    landed_bytes_ += arrival.size;
    status = reader().advance(arrival.size);
  } else {
    status = protocol_violation();
  }
  continue_if_ok(status);
}

Status RdmaLink::complete(Frame& frame) {
  counters().copied_bytes -= std::exchange(landed_bytes_, 0);
  pinned_views_.release_for(frame.header);
  if (!frame.header.has_placement()) return {};
  const wire::Window window = frame.header.placement().loan();
  frame.header.clear_placement();
  if (!trusted() || window.size() > max_part_bytes) return protocol_violation();
  their_loans_[frame.header.loan()] = window;
  frame.loan = domain_->pool().take(window.size());  // A reply built there needs no copy.
  return {};
}

void RdmaLink::send(const Frame& frame) {
  if (closed()) return;
  ++counters().frames;
  const bool is_reply = frame.header.is_reply();
  const MutableBytes loan = is_reply ? MutableBytes() : loans().find(frame.header.loan());
  if (domain_) domain_->sweep();
  FrameWriter::Extent queued{};
  if (const Registration* registered = domain_ && trusted() ? domain_->find(loan) : nullptr) {
    Frame placed{frame.header, frame.parts};
    wire::Window& window = *placed.header.mutable_placement()->mutable_loan();
    window.set_key(registered->remote_key());
    window.set_offset(reinterpret_cast<std::uintptr_t>(loan.data()));
    window.set_size(loan.size());
    pinned_views_.add(frame.header, loan);
    queued = writer().push(placed);
  } else {
    queued = writer().push(frame);
  }
  const std::uint64_t start = position_ + queued.first;
  auto passed = loan_writes_.end();
  while (passed != loan_writes_.begin() && std::prev(passed)->position >= start)
    (--passed)->position += queued.size;
  if (const auto theirs = their_loans_.extract(is_reply ? frame.header.loan() : 0)) {
    const std::uint64_t position = start + queued.size - frame.payload_bytes();
    const std::size_t size = frame.parts[0].size();
    if (size != 0 && size == theirs.mapped().size())
      loan_writes_.insert(passed, {position, theirs.mapped()});
  }

  // Small frames wait for the end of the loop's round, to share a batch.
  if (frame.payload_bytes() >= least_lent_bytes) return flush();
  if (std::exchange(flush_deferred_, true)) return;
  broker_.loop.defer([self = shared_from_this()] {
    self->flush_deferred_ = false;
    self->flush();
  });
}

void RdmaLink::flush() {
  if (!closed()) try_or_break([this] { transmit(); });
}

// The last credit is reserved for returning credits. Otherwise the two ends could deadlock.
void RdmaLink::transmit() {
  if (!established_) return;
  for (std::size_t count = 1;
       count != 0 && writer().pending_bytes() > 0 && credits_ > 1 && queues_->has_room();) {
    if (!loan_writes_.empty() && loan_writes_.front().position <= position_) {
      const auto& [start, window] = loan_writes_.front();
      const std::size_t done = position_ - start;
      count = transmit_large(
          QueuePair::Target{window.offset() + done, static_cast<std::uint32_t>(window.key())},
          window.size() - done, Kind::in_loan);
      if (done + count == window.size()) loan_writes_.pop_front();
    } else if (writer().front().size() > small_send_bytes && trusted()) {
      count = transmit_part();
    } else {
      count = transmit_small();
    }
    position_ += count;
  }
  const bool owes_much = owed_credits_ >= link_credits / 2 ||
                         (owed_credits_ > 0 && owed_bytes_ >= ring_->bytes.size() / 2);
  if (owes_much && credits_ > 0 && queues_->has_room())
    queues_->send(0, next_immediate(Kind::sent));
  queues_->post();
}

/// Packs small pieces into one send, stopping before the next large piece or write into a loan.
std::size_t RdmaLink::transmit_small() {
  std::span<std::byte> room = queues_->stage(small_send_bytes);
  if (!loan_writes_.empty())
    room = room.first(std::min(room.size(), loan_writes_.front().position - position_));
  std::size_t count = 0;
  while (count < room.size() && writer().pending_bytes() > 0 &&
         (count == 0 || writer().front().size() <= small_send_bytes)) {
    const std::span<std::byte> rest = room.subspan(count);
    count += writer().move_into(rest.first(std::min(writer().front().size(), rest.size())));
  }
  if (count != 0) queues_->send(count, next_immediate(Kind::sent));
  return count;
}

/// Transmits some of a large part, to the peer's receives or ring, whichever takes more at once.
std::size_t RdmaLink::transmit_part() {
  const std::size_t size = theirs_.size;
  if (theirs_.receive_bytes > size / 4)
    return transmit_large({}, theirs_.receive_bytes, Kind::sent);
  const std::size_t offset = ring_written_ % size;
  const std::size_t free = size - (ring_written_ - ring_freed_);
  const std::size_t count =
      transmit_large(QueuePair::Target{theirs_.address + offset, theirs_.key},
                     std::min({free, size - offset, size / 4}), Kind::in_ring);
  ring_written_ += count;
  return count;
}

/// Transmits up to `room` bytes of the next piece: in place if it is registered, otherwise staged.
std::size_t RdmaLink::transmit_large(std::optional<QueuePair::Target> target, std::size_t room,
                                     Kind kind) {
  const Bytes& piece = writer().front();
  std::size_t count = std::min({piece.size(), room, queues_->max_message_bytes()});
  if (count == 0) return 0;
  if (const Registration* registered = domain_->find(piece)) {
    queues_->send(piece.slice(0, count), *registered, next_immediate(kind), target);
    writer().consume(count);
    return count;
  }
  count = writer().move_into(queues_->stage(count));
  if (count != 0) queues_->send(count, next_immediate(kind), target);
  return count;
}

/// Spends a credit, and returns the immediate data, which gives back the credits and bytes owed.
std::uint32_t RdmaLink::next_immediate(Kind kind) {
  --credits_;
  return (static_cast<std::uint32_t>(kind) << kind_shift) |
         (std::exchange(owed_credits_, 0) << credits_shift) | std::exchange(owed_bytes_, 0);
}

}  // namespace shardwire::rdma

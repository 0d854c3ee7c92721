#include "transport/shm/shm_link.hpp"

#include "proto/failure.hpp"
#include "storage/memory/memory_reserve.hpp"

namespace shardwire {
namespace {

using RingPair = std::array<Ring, 2>;  // From the dialer, and to it.

Status bad_placement() { return {Code::protocol_error, "it referred to invalid shared memory"}; }

}  // namespace

void ShmLink::open() {
  const Status status = target_ ? dial() : Status();
  if (status.ok()) return await_messages();
  loop_.post([self = shared_from_this(), status] { self->continue_if_ok(status); });
}

Status ShmLink::dial() {
  auto socket = SideChannel::connect(*target_);
  if (!socket.ok()) return socket.status();
  channel_.emplace(loop_, std::move(socket).value());
  auto memory = Segment::create(sizeof(RingPair));
  if (!memory.ok()) return memory.status();
  use_rings(memory.value());
  Status status = channel_->send(0, memory.value()->file());
  memory.value()->close_file();
  return status;
}

void ShmLink::use_rings(std::shared_ptr<Segment> memory) {
  auto& [from_dialer, to_dialer] = *reinterpret_cast<RingPair*>(memory->bytes().data());
  rings_.emplace(Rings{std::move(memory), RingWriter(target_ ? from_dialer : to_dialer),
                       RingReader(target_ ? to_dialer : from_dialer)});
  loop_.add_poller(std::shared_ptr<Poller>(shared_from_this(), this));
}

// The rings stay mapped, since this may be called in the middle of a read.
void ShmLink::shut_down() {
  if (rings_) write();
  channel_.reset();
  pinned_views_.abandon();
  their_loans_.clear();
  their_segments_.clear();
}

void ShmLink::await_messages() {
  channel_->when_readable([this] {
    const auto self = shared_from_this();
    const Status status = read_messages();
    if (status.code() == Code::unreachable) read_all();  // Deliver the peer's last frames.
    if (continue_if_ok(status)) await_messages();
  });
}

Status ShmLink::read_messages() {
  while (!closed()) {
    auto message = channel_->receive();
    if (!message.ok() || !message.value()) return message.status();
    if (!message.value()->file) {
      their_segments_.erase(message.value()->segment);
      continue;
    }
    Status status = map_segment(std::move(*message.value()));
    if (status.code() == Code::out_of_memory) channel_->report_lack_of_memory();
    if (!status.ok()) return status;
  }
  return {};
}

Status ShmLink::map_segment(SideChannel::Message message) {
  auto segment = Segment::open(std::move(message.file));
  if (!segment.ok()) return segment.status();
  if (!rings_) {
    if (segment.value()->bytes().size() != sizeof(RingPair)) return bad_placement();
    use_rings(std::move(segment).value());
    return {};
  }
  // After this failure, the peer reconnects and copies these rows through the rings instead.
  if (!MemoryReserve::leaves_room_for(0, MemoryReserve::Mapping::shared))
    return {Code::out_of_memory, "too little memory is left to map a peer's shared memory"};
  their_segments_[message.segment] = MutableBytes(std::move(segment).value());
  if (!trusted()) read_all();  // The peer's handshake proof may still be in the ring.
  return trusted() ? Status() : Status(Code::protocol_error, "it sent rows before the handshake");
}

bool ShmLink::poll() {
  if (closed()) return false;
  if (std::exchange(armed_, false)) {
    rings_->in.wake_flag().set(false);
    rings_->out.wake_flag().set(false);
  }
  const bool wrote = write();
  return read() || wrote;
}

bool ShmLink::arm() {
  if (closed()) return true;
  forget_ended_segments();
  armed_ = true;
  const bool needs_room = writer().pending_bytes() > 0;
  rings_->in.wake_flag().set(true);
  rings_->out.wake_flag().set(needs_room);
  return rings_->in.next().empty() && (!needs_room || rings_->out.room().empty());
}

bool ShmLink::read() {
  const std::span<const std::byte> bytes = rings_->in.next();
  if (bytes.empty()) return false;
  if (continue_if_ok(reader().feed(bytes)) && rings_->in.consume(bytes.size()))
    channel_->wake_peer();
  return true;
}

void ShmLink::read_all() {
  // Read at most one full ring, plus a piece for wrapping, in case the peer keeps writing.
  for (std::size_t pieces = (Ring::size / Ring::piece) + 1; pieces > 0; --pieces) {
    if (closed() || !rings_ || !read()) return;
  }
}

void ShmLink::send(const Frame& frame) {
  if (closed()) return;
  forget_ended_segments();
  const bool is_reply = frame.header.is_reply();
  const bool has_loan = frame.header.loan() != 0 &&
                        (is_reply ? their_loans_.contains(frame.header.loan())
                                  : loans().find(frame.header.loan()).size() >= least_lent_bytes);
  if (!has_loan && frame.payload_bytes() < least_lent_bytes) return enqueue(frame);

  Frame placed{frame.header, frame.parts};
  wire::Placement& placement = *placed.header.mutable_placement();
  if (!is_reply) {
    place_request(placed);
  } else if (const auto loan = their_loans_.extract(frame.header.loan())) {
    const Bytes& rows = frame.parts[0];
    placement.set_in_loan(rows.data() == loan.mapped().data() &&
                          rows.size() == loan.mapped().size());
    if (placement.in_loan()) placed.parts[0] = {};
  }
  enqueue(placed);
}

// Tells the peer to unmap destroyed segments. No unanswered request can still name one of them.
void ShmLink::forget_ended_segments() {
  sent_segments_.sweep([this](std::uint64_t segment, auto) { channel_->forget(segment); });
}

void ShmLink::place_request(Frame& request) {
  wire::Placement& placement = *request.header.mutable_placement();
  for (Bytes& part : request.parts) {
    if (share_view(request.header, part, *placement.add_parts())) part = {};
  }
  share_view(request.header, loans().find(request.header.loan()), *placement.mutable_loan());
}

bool ShmLink::share_view(const wire::Header& request, const Bytes& view, wire::Window& window) {
  Segment* segment = view.size() >= least_lent_bytes ? Segment::of(view) : nullptr;
  // A segment is unreusable if a link broke while using it, maybe because the peer cannot map it.
  if (segment == nullptr || !segment->file() || segment->is_unreusable() || !rings_ || !trusted())
    return false;
  if (sent_segments_.find(*segment) == nullptr) {
    if (!channel_->send(segment->id(), segment->file()).ok()) return false;
    sent_segments_.add(*segment, {});
  }
  window.set_key(segment->id());
  window.set_offset(view.data() - segment->bytes().data());
  window.set_size(view.size());
  pinned_views_.add(request, view);
  return true;
}

void ShmLink::enqueue(const Frame& frame) {
  ++counters().frames;
  counters().copied_bytes += frame.payload_bytes();
  if (rings_ && writer().pending_bytes() == 0 && frame.payload_bytes() < least_lent_bytes) {
    if (const std::size_t size = encode_if_it_fits(frame, rings_->out.room()); size != 0) {
      if (rings_->out.commit(size)) channel_->wake_peer();
      return;
    }
  }
  writer().push(frame);
  if (rings_) write();
}

bool ShmLink::write() {
  std::size_t total = 0;
  while (writer().pending_bytes() > 0 && total < Ring::size) {
    const std::span<std::byte> room = rings_->out.room();
    const std::size_t count = std::min(room.size(), writer().pending_bytes());
    if (count == 0) break;
    copy_strategy_.run(count, [&](bool non_temporal) { writer().move_into(room, non_temporal); });
    total += count;
    if (rings_->out.commit(count)) channel_->wake_peer();
  }
  return total > 0;
}

Status ShmLink::complete(Frame& frame) {
  pinned_views_.release_for(frame.header);
  if (!frame.header.has_placement()) return {};
  const std::unique_ptr<wire::Placement> placement(frame.header.release_placement());
  if (!trusted() || std::cmp_greater(placement->parts_size(), frame_parts)) return bad_placement();

  const auto resolve = [this](const wire::Window& window, auto& view) -> Status {
    if (window.size() == 0) return {};
    // The peer sends a segment on the side channel before it writes any frame that names it.
    const Status status = their_segments_.contains(window.key()) ? Status() : read_messages();
    view = find(window);
    if (!view.empty()) return {};
    return status.ok() ? bad_placement() : status;
  };
  for (int i = 0; i < placement->parts_size(); ++i) {
    if (Status status = resolve(placement->parts(i), frame.parts[i]); !status.ok()) return status;
  }
  if (Status status = resolve(placement->loan(), frame.loan); !status.ok()) return status;
  if (!frame.loan.empty()) their_loans_[frame.header.loan()] = frame.loan;
  if (placement->in_loan()) frame.parts[0] = loans().find(frame.header.loan());
  return {};
}

MutableBytes ShmLink::find(const wire::Window& window) {
  const auto found = their_segments_.find(window.key());
  if (found == their_segments_.end()) return {};
  const MutableBytes& segment = found->second;
  const bool fits =
      window.offset() <= segment.size() && window.size() <= segment.size() - window.offset();
  return fits ? segment.slice(window.offset(), window.size()) : MutableBytes();
}

}  // namespace shardwire

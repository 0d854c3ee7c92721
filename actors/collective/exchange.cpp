#include "actors/collective/exchange.hpp"

#include <algorithm>
#include <set>

#include "actors/protocol/job_shape.hpp"
#include "actors/protocol/streams.hpp"
#include "proto/failure.hpp"
#include "storage/memory/borrowed.hpp"
#include "transport/delivery/stream.hpp"

namespace shardwire {
namespace {

constexpr std::size_t max_chunks_in_flight = 3;
// Both lanes of a pair share a stream, and neither may use up the other's credit.
static_assert(2 * max_chunks_in_flight * (max_chunk_bytes + request_overhead_bytes) <=
              stream_credit_bytes);

}  // namespace

Exchange::Exchange(const CollectiveCall& call, Name name, CollectiveLinks& links,
                   const SegmentPool& pool, AwaitAck await_ack)
    : call_(call),
      flows_(call.schedule.flows),
      name_(name),
      links_(links),
      pool_(pool),
      await_ack_(std::move(await_ack)),
      wire_size_(call.signature.narrow ? 2 : size_of(call.signature.type)),
      open_flows_(flows_.size()) {
  progress_.reserve(flows_.size());
  for (const Flow& flow : flows_) {
    const std::size_t first = inboxes_.size();
    for (const std::uint32_t group_rank : flow.sources) {
      if (group_rank == call.members->group_rank) continue;
      inbox_of_.try_emplace({flow.in_lane, group_rank}, inboxes_.size());
      inboxes_.push_back({group_rank, progress_.size()});
    }
    // Even an empty flow sends one chunk, because its pieces confirm that the members' calls match.
    const std::size_t chunks =
        flow.count == 0 ? 1 : ((flow.count - 1) / call.schedule.chunk_count) + 1;
    progress_.push_back({first, inboxes_.size() - first, chunks});
    open_early_flows_ += flow.comes_last ? 0 : 1;
  }
}

Exchange::~Exchange() {
  for (Inbox& inbox : inboxes_) {
    for (Piece& piece : inbox.pieces) answer(piece);
    for (std::size_t ahead = 0; inbox.lent_to != 0 && ahead <= max_chunks_in_flight; ++ahead) {
      links_.endpoint().stop_expecting(
          inbox.lent_to, landing_of(flows_[inbox.flow].in_lane, inbox.arrived + ahead));
    }
  }
  for (auto& [id, sent] : unanswered_) sent.borrowed.give_back();
}

void Exchange::start() {
  for (Inbox& inbox : inboxes_) {
    const Flow& flow = flows_[inbox.flow];
    if (flow.sources.size() > 1 || call_.signature.narrow || is_posted(flow)) continue;
    inbox.lent_to = links_.link_from(call_.members->ranks[inbox.group_rank]);
    for (std::size_t chunk = 0; inbox.lent_to != 0 && chunk < max_chunks_in_flight; ++chunk)
      expect(inbox, chunk);
  }
  advance_all();
}

bool Exchange::is_posted(const Flow& flow) const {
  return flow.count <= call_.schedule.chunk_count && flow.count * wire_size_ <= max_posted_bytes;
}

std::uint64_t Exchange::landing_of(std::uint32_t lane, std::size_t chunk) const {
  const std::array<std::uint64_t, 4> name{name_.sequence, name_.number, lane, chunk};
  return XXH3_64bits(name.data(), sizeof name) | (std::uint64_t{1} << 63U);
}

/// Lets the link receive a chunk that needs no reduction directly into its destination.
void Exchange::expect(const Inbox& inbox, std::size_t chunk) {
  const Flow& flow = flows_[inbox.flow];
  if (chunk >= progress_[inbox.flow].chunks) return;
  std::byte* start = flow.destination + (chunk * call_.schedule.chunk_count * wire_size_);
  links_.endpoint().expect(inbox.lent_to, landing_of(flow.in_lane, chunk),
                           borrow_output({start, count_of(flow, chunk) * wire_size_}));
}

// Runs one chunk of each flow in turn, so that all members can start working at once.
void Exchange::advance_all() {
  for (bool moved = true; moved;) {
    moved = false;
    for (std::size_t flow = 0; flow < flows_.size(); ++flow) moved |= step(flow);
  }
}

Status Exchange::take(Request& request) {
  const wire::Piece& piece = request.frame.header.piece();
  Piece taken{std::move(request.frame.parts[0]), std::nullopt};
  if (!request.frame.header.is_post()) taken.answer_to = request.from;
  const auto refuse = [&](Status cause) {
    answer(taken);
    return cause;
  };
  const Communicator& members = *call_.members;
  const auto found = inbox_of_.find(std::pair(piece.lane(), piece.sender()));
  const int ours = members.ranks[members.group_rank];
  const int theirs = members.ranks[std::min(piece.sender(), members.size() - 1)];
  if (const Signature other_call = read_signature(piece); other_call != call_.signature) {
    return refuse(failure(Code::conflict, "worker {} called {}, but worker {} called {}", ours,
                          describe(call_.signature), theirs, describe(other_call)));
  }
  if (found == inbox_of_.end())
    return refuse({Code::protocol_error, "a piece does not match any flow"});
  Inbox& inbox = inboxes_[found->second];
  const Flow& flow = flows_[inbox.flow];
  if (piece.flow_count() != flow.count) {
    return refuse(failure(Code::conflict, "worker {} sends {} elements, but worker {} expects {}",
                          theirs, piece.flow_count(), ours, flow.count));
  }
  if (inbox.arrived == progress_[inbox.flow].chunks ||
      taken.bytes.size() != count_of(flow, inbox.arrived) * wire_size_) {
    return refuse({Code::protocol_error, "a piece has the wrong size"});
  }
  ++inbox.arrived;
  links_.on_heard(theirs, request.from.peer, theirs < ours);
  if (inbox.lent_to != 0) {
    links_.endpoint().stop_expecting(inbox.lent_to, landing_of(flow.in_lane, inbox.arrived - 1));
    expect(inbox, inbox.arrived - 1 + max_chunks_in_flight);
  }
  inbox.pieces.push_back(std::move(taken));
  advance(inbox.flow);
  return {};
}

void Exchange::on_acknowledged(std::size_t chunk, std::uint32_t group_rank) {
  const auto found = unanswered_.find(chunk);
  if (found == unanswered_.end()) return;
  Sent& sent = found->second;
  std::erase(sent.targets, group_rank);
  if (!sent.targets.empty()) return;
  const std::size_t flow = sent.flow;
  sent.borrowed.give_back();  // A link may still be resending the chunk.
  unanswered_.erase(found);
  --progress_[flow].in_flight;
  advance(flow);
}

void Exchange::on_member_finished(std::uint32_t group_rank) {
  std::vector<std::size_t> chunks;
  chunks.reserve(unanswered_.size());
  for (const auto& [chunk, sent] : unanswered_) chunks.push_back(chunk);
  for (const std::size_t chunk : chunks) on_acknowledged(chunk, group_rank);
}

std::string Exchange::describe_wait() const {
  std::set<NodeId> silent;
  std::set<NodeId> slow;
  const Communicator& members = *call_.members;
  for (const Inbox& inbox : inboxes_) {
    if (inbox.arrived == progress_[inbox.flow].chunks || !inbox.pieces.empty()) continue;
    const bool never_came = inbox.arrived == 0 && flows_[inbox.flow].sources_send_at_once;
    (never_came ? silent : slow).insert(worker_id(members.ranks[inbox.group_rank]));
  }
  for (const auto& [id, sent] : unanswered_) {
    for (const std::uint32_t group_rank : sent.targets)
      slow.insert(worker_id(members.ranks[group_rank]));
  }
  if (!silent.empty()) {
    return list_nodes({silent.begin(), silent.end()}) + " did not take part in time";
  }
  return list_nodes({slow.begin(), slow.end()}) + " stopped, or waited for another worker";
}

std::size_t Exchange::count_of(const Flow& flow, std::size_t chunk) const {
  return std::min(call_.schedule.chunk_count, flow.count - (chunk * call_.schedule.chunk_count));
}

void Exchange::advance(std::size_t flow) {
  const bool was_early = open_early_flows_ != 0;
  while (step(flow)) continue;
  if (was_early && open_early_flows_ == 0 && open_flows_ != 0) advance_all();
}

bool Exchange::step(std::size_t flow) {
  Progress& progress = progress_[flow];
  const auto inboxes = std::span(inboxes_).subspan(progress.first_inbox, progress.inboxes);
  if (progress.next == progress.chunks || progress.in_flight == max_chunks_in_flight ||
      (flows_[flow].comes_last && open_early_flows_ != 0) ||
      std::ranges::any_of(inboxes, [](const Inbox& inbox) { return inbox.pieces.empty(); })) {
    return false;
  }
  run_chunk(flow);
  for (Inbox& inbox : inboxes) {
    answer(inbox.pieces.front());
    inbox.pieces.erase(inbox.pieces.begin());
  }
  if (++progress.next == progress.chunks) {
    --open_flows_;
    open_early_flows_ -= flows_[flow].comes_last ? 0 : 1;
  }
  return true;
}

void Exchange::run_chunk(std::size_t index) {
  const Flow& flow = flows_[index];
  Progress& progress = progress_[index];
  const Signature& signature = call_.signature;
  const std::size_t count = count_of(flow, progress.next);
  const std::size_t offset = progress.next * call_.schedule.chunk_count * size_of(signature.type);
  const bool is_post = is_posted(flow);

  operands_.clear();
  operands_.reserve(flow.sources.size());
  const Inbox* inbox = inboxes_.data() + progress.first_inbox;
  for (const std::uint32_t group_rank : flow.sources) {
    const bool is_own = group_rank == call_.members->group_rank;
    operands_.push_back(
        {is_own ? flow.own + offset : inbox++->pieces.front().bytes.data(), !is_own});
  }
  const bool averages = flow.completes_reduction && signature.op == Op::average;
  const Reduction reduction{signature.type,
                            signature.op,
                            signature.narrow,
                            operands_,
                            count,
                            averages ? call_.members->size() : 1,
                            flow.destination == nullptr ? nullptr : flow.destination + offset,
                            nullptr};
  if (flow.targets.empty()) return run(reduction);

  // Send our own elements first, and store them locally while they are in flight.
  const bool stores_later = flow.own != nullptr && operands_.size() == 1;
  Reduction leaving = reduction;
  if (stores_later) leaving.destination = nullptr;
  Bytes borrowed;
  const Bytes payload = make_payload(flow, leaving, is_post, borrowed);
  if (!is_post) {
    unanswered_.try_emplace(++chunks_sent_, Sent{index, flow.targets, std::move(borrowed)});
    ++progress.in_flight;
  }
  send(flow, progress.next, payload);
  if (stores_later && reduction.destination != nullptr) run(reduction);
}

CopyStrategy* Exchange::copy_strategy_for(const Flow& flow) const {
  for (const std::uint32_t target : flow.targets) {
    if (CopyStrategy* copy_strategy = links_.copy_strategy_to(call_.members->ranks[target]))
      return copy_strategy;
  }
  return nullptr;
}

/// Runs the reduction, and returns its result in the memory that is cheapest to send from.
Bytes Exchange::make_payload(const Flow& flow, const Reduction& reduction, bool is_post,
                             Bytes& borrowed) const {
  const std::size_t bytes = reduction.count * wire_size_;
  const auto fill = [&](const MutableBytes& scratch, bool non_temporal) {
    Reduction filling = reduction;
    filling.send_buffer = scratch.data();
    filling.non_temporal = non_temporal;
    run(filling);
  };
  CopyStrategy* copy_strategy = is_post ? nullptr : copy_strategy_for(flow);
  if (const MutableBytes shared = copy_strategy != nullptr ? pool_.take(bytes) : MutableBytes();
      !shared.empty()) {
    if (reduction.destination == nullptr && reduction.operands.size() == 1) {
      copy_strategy->run(bytes, [&](bool non_temporal) { fill(shared, non_temporal); });
    } else {
      fill(shared, copy_strategy->non_temporal());
    }
    return shared;
  }

  const bool is_own = reduction.operands.size() == 1 && !reduction.operands.front().is_received;
  if (!is_post && !reduction.narrow && (is_own || reduction.destination != nullptr)) {
    if (!is_own) run(reduction);
    return borrowed = borrow_input(
               {is_own ? reduction.operands.front().bytes : reduction.destination, bytes});
  }
  const MutableBytes scratch = allocate_bytes(bytes);
  fill(scratch, false);
  return scratch;
}

void Exchange::send(const Flow& flow, std::size_t chunk, const Bytes& payload) {
  const bool is_post = is_posted(flow);
  const Communicator& members = *call_.members;
  for (const std::uint32_t target : flow.targets) {
    Outgoing request{.bytes = payload.size()};
    if (!is_post) request.then = await_ack_(chunks_sent_, target);
    wire::Header& header = request.frame.header;
    header.set_is_post(is_post);
    if (!is_post) header.set_landing(landing_of(flow.out_lane, chunk));
    header.set_stream(is_post ? post_stream : stream_of_sequence(name_.sequence));
    wire::Piece& piece = *header.mutable_piece();
    piece.set_line(name_.sequence);
    piece.set_number(name_.number);
    piece.set_sender(members.group_rank);
    piece.set_lane(flow.out_lane);
    piece.set_flow_count(flow.count);
    write_signature(call_.signature, piece);
    request.frame.parts[0] = payload;
    links_.send(members.ranks[target], std::move(request));
  }
}

void Exchange::answer(Piece& piece) {
  piece.bytes = {};
  if (piece.answer_to) links_.endpoint().reply(*piece.answer_to);
}

}  // namespace shardwire

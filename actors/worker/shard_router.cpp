#include "actors/worker/shard_router.hpp"

#include "actors/protocol/table_requests.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

// Pieces are copies, so only this much is split at a time.
constexpr std::size_t max_piece_bytes = std::size_t{16} << 20U;

}  // namespace

Ticket ShardRouter::send(PartId id, Part&& part, const Call& call) {
  if (!is_holding() && routing_epoch_of(part.request.frame.header) == epoch_)
    return send_whole(std::move(part));
  const bool was_holding = is_holding();
  hold(id, std::move(part), call);
  if (!was_holding) context_.defer([this] { advance(); });
  return {};
}

Ticket ShardRouter::send_whole(Part&& part) {
  ++open_requests_;
  return links_.send(part.shard, std::move(part.request), part.sharing);
}

ShardRouter::ReroutedPart& ShardRouter::hold(PartId id, Part&& part, const Call& call) {
  part.request.frame.loan = {};  // The caller may take its buffer back before this is sent.
  ReroutedPart& rerouted =
      rerouted_parts_.emplace(id, ReroutedPart{std::move(part), call.scope_shards}).first->second;
  rerouted.deadline = context_.at(call.deadline(), [this, id] { time_out(id); });
  queue_.insert(id);
  return rerouted;
}

void ShardRouter::on_reply(PartId id) {
  if (rerouted_parts_.empty() || rerouted_parts_.erase(id) == 0) --open_requests_;
  if (must_settle_) advance();
}

void ShardRouter::resend(PartId id, Reply& refusal, Continuation then, const Call& call) {
  --open_requests_;
  Part part{.request = {.frame = std::move(*refusal.request),
                        .deadline = call.deadline(),
                        .then = std::move(then)}};
  ReroutedPart& rerouted = hold(id, std::move(part), call);
  rerouted.status = status_of_running([&] {
    split(rerouted);
    take_refusal(id, rerouted, std::exchange(rerouted.unsent[0], {}), refusal);
  });
  if (!rerouted.status.ok()) {
    rerouted.may_have_applied = refusal.status.may_have_applied();
    finish(id, rerouted, Reply::Fate::answered);
  }
  advance();
}

void ShardRouter::take_refusal(PartId id, ReroutedPart& rerouted, const Items& items,
                               const Reply& refusal) {
  must_settle_ = true;
  needed_epoch_ = epoch_ + 1;
  const bool was_executed = refusal.status.may_have_applied();
  rerouted.may_have_applied |= was_executed;
  rerouted.split->absorb_refusal(items, refusal.frame);
  Items& unsent = rerouted.unsent[was_executed ? 1 : 0];
  const auto added = unsent.insert(unsent.end(), items.begin(), items.end());
  std::ranges::inplace_merge(unsent, added);
  queue_.insert(id);
}

void ShardRouter::on_roster(Task then) {
  must_settle_ |= links_.directory().epoch != epoch_;
  when_settled_.push_back(std::move(then));
  advance();
}

bool ShardRouter::withdraw(std::uint64_t call, std::size_t tickets) {
  open_requests_ -= tickets;
  bool may_have_applied = false;
  for (auto it = rerouted_parts_.lower_bound({call, 0});
       it != rerouted_parts_.end() && it->first.first == call;) {
    withdraw_pieces(it->second);
    may_have_applied |= it->second.may_have_applied;
    queue_.erase(it->first);
    it = rerouted_parts_.erase(it);
  }
  if (is_holding()) context_.defer([this] { advance(); });
  return may_have_applied;
}

void ShardRouter::advance() {
  if (must_settle_ && open_requests_ != 0) return;
  for (const Task& task : std::exchange(when_settled_, {})) task();
  if (links_.directory().epoch < needed_epoch_) return;
  epoch_ = links_.directory().epoch;
  must_settle_ = false;
  while (!queue_.empty() && piece_bytes_ < max_piece_bytes) {
    const PartId id = queue_.extract(queue_.begin()).value();
    ReroutedPart& rerouted = rerouted_parts_.at(id);
    if (!rerouted.split && routing_epoch_of(rerouted.part.request.frame.header) == epoch_) {
      Part part = std::move(rerouted.part);
      rerouted_parts_.erase(id);
      on_sent_(id, send_whole(std::move(part)));
      continue;
    }
    const Status status = status_of_running([&] { dispatch(id, rerouted); });
    if (rerouted.status.ok()) rerouted.status = status;
    if (rerouted.pieces.empty()) finish(id, rerouted, Reply::Fate::answered);
  }
}

void ShardRouter::split(ReroutedPart& rerouted) {
  Outgoing& request = rerouted.part.request;
  if (request.finish) std::exchange(request.finish, nullptr)(request.frame);
  const wire::Header& header = request.frame.header;
  if (routing_epoch_of(header) > epoch_ ||
      (!header.has_batch() &&
       rerouted.scope_shards->map.partitions() != links_.directory().map.partitions()))
    fail(Code::invalid_argument, "the cursor is from another job");
  const std::shared_ptr<OpenTable> table = tables_.find(header.stream());
  if (!table && !header.has_ping()) fail(Code::not_found, "the table was dropped");
  rerouted.split = header.has_batch()
                       ? split_batch(std::move(request.frame), table->definition,
                                     links_.directory().map.partitions())
                       : split_scope(header, table ? table->definition.routing : Routing(),
                                     rerouted.scope_shards->map);
  rerouted.unsent[0] = rerouted.split->all_items();
}

void ShardRouter::dispatch(PartId id, ReroutedPart& rerouted) {
  if (!rerouted.split) split(rerouted);
  for (const bool was_executed : {true, false}) {
    const Items unsent = std::exchange(rerouted.unsent[was_executed ? 1 : 0], {});
    for (auto& [shard, items] : rerouted.split->by_owner(unsent, links_.directory().map)) {
      Outgoing request = rerouted.split->piece(items, epoch_, was_executed);
      const std::uint64_t number = ++last_piece_;
      request.deadline = rerouted.part.request.deadline;
      request.then =
          context_.then([this, id, number](Reply& reply) { on_piece_reply(id, number, reply); });
      Piece& piece = rerouted.pieces[number] = {std::move(items), {}, request.bytes};
      ++open_requests_;
      piece_bytes_ += piece.bytes;
      piece.ticket = links_.send(shard, std::move(request));
    }
  }
}

void ShardRouter::on_piece_reply(PartId id, std::uint64_t number, const Reply& reply) {
  const auto found = rerouted_parts_.find(id);
  if (found == rerouted_parts_.end()) return;
  ReroutedPart& rerouted = found->second;
  const auto piece = rerouted.pieces.extract(number);
  if (!piece) return;
  --open_requests_;
  piece_bytes_ -= piece.mapped().bytes;
  Status status = reply.status;
  if (reply.request) {
    status = status_of_running([&] { take_refusal(id, rerouted, piece.mapped().items, reply); });
  } else if (status.ok()) {
    status = rerouted.split->absorb(piece.mapped().items, reply.frame);
  }
  rerouted.may_have_applied |=
      reply.status.ok() || reply.status.may_have_applied() || reply.fate == Reply::Fate::unknown;
  if (rerouted.status.ok()) rerouted.status = status;
  if (reply.fate != Reply::Fate::answered || (rerouted.pieces.empty() && !queue_.contains(id)))
    finish(id, rerouted, reply.fate);
  advance();
}

// A piece has the same deadline, and its failure says which shard was late.
void ShardRouter::time_out(PartId id) {
  ReroutedPart& rerouted = rerouted_parts_.at(id);
  if (!rerouted.pieces.empty() && !queue_.contains(id)) return;
  rerouted.status = {Code::timed_out,
                     links_.directory().epoch < needed_epoch_
                         ? "the scheduler did not say in time where its rows have moved"
                         : "rows have moved, and an earlier request did not end in time"};
  finish(id, rerouted, Reply::Fate::unsent);
  advance();
}

void ShardRouter::withdraw_pieces(ReroutedPart& rerouted) {
  for (const auto& [number, piece] : std::exchange(rerouted.pieces, {})) {
    rerouted.may_have_applied |= piece.ticket.withdraw();
    --open_requests_;
    piece_bytes_ -= piece.bytes;
  }
}

void ShardRouter::finish(PartId id, ReroutedPart& rerouted, Reply::Fate fate) {
  withdraw_pieces(rerouted);
  queue_.erase(id);
  rerouted.deadline = {};
  Frame reply;
  Status& status = rerouted.status;
  if (status.ok()) status = status_of_running([&] { reply = rerouted.split->merged_reply(); });
  if (!status.ok()) status = {status.code(), status.message(), rerouted.may_have_applied};
  // Drop the views of the caller's memory, or its slots would count as in use.
  rerouted.split = nullptr;
  rerouted.part.request.frame = {};
  rerouted.part.request.then.deliver(fate, status, std::move(reply));
}

}  // namespace shardwire

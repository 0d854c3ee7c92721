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

ShardRouter::Detour& ShardRouter::hold(PartId id, Part&& part, const Call& call) {
  part.request.frame.loan = {};  // The caller may take its buffer back before this is sent.
  Detour& detour = detours_.emplace(id, Detour{std::move(part), call.scope_shards}).first->second;
  detour.deadline = context_.at(call.deadline(), [this, id] { time_out(id); });
  queue_.insert(id);
  return detour;
}

void ShardRouter::on_reply(PartId id) {
  if (detours_.empty() || detours_.erase(id) == 0) --open_requests_;
  if (must_settle_) advance();
}

void ShardRouter::resend(PartId id, Reply& refusal, Continuation then, const Call& call) {
  --open_requests_;
  Part part{.request = {.frame = std::move(*refusal.request),
                        .deadline = call.deadline(),
                        .then = std::move(then)}};
  Detour& detour = hold(id, std::move(part), call);
  detour.status = status_of_running([&] {
    split(detour);
    take_refusal(id, detour, std::exchange(detour.unsent[0], {}), refusal);
  });
  if (!detour.status.ok()) {
    detour.may_have_applied = refusal.status.may_have_applied();
    finish(id, detour, Reply::Fate::answered);
  }
  advance();
}

void ShardRouter::take_refusal(PartId id, Detour& detour, const Items& items,
                               const Reply& refusal) {
  must_settle_ = true;
  needed_epoch_ = epoch_ + 1;
  const bool was_executed = refusal.status.may_have_applied();
  detour.may_have_applied |= was_executed;
  detour.split->absorb_refusal(items, refusal.frame);
  Items& unsent = detour.unsent[was_executed ? 1 : 0];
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
  for (auto it = detours_.lower_bound({call, 0});
       it != detours_.end() && it->first.first == call;) {
    withdraw_pieces(it->second);
    may_have_applied |= it->second.may_have_applied;
    queue_.erase(it->first);
    it = detours_.erase(it);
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
    Detour& detour = detours_.at(id);
    if (!detour.split && routing_epoch_of(detour.part.request.frame.header) == epoch_) {
      Part part = std::move(detour.part);
      detours_.erase(id);
      on_sent_(id, send_whole(std::move(part)));
      continue;
    }
    const Status status = status_of_running([&] { dispatch(id, detour); });
    if (detour.status.ok()) detour.status = status;
    if (detour.pieces.empty()) finish(id, detour, Reply::Fate::answered);
  }
}

void ShardRouter::split(Detour& detour) {
  Outgoing& request = detour.part.request;
  if (request.finish) std::exchange(request.finish, nullptr)(request.frame);
  const wire::Header& header = request.frame.header;
  if (routing_epoch_of(header) > epoch_ ||
      (!header.has_batch() &&
       detour.scope_shards->map.partitions() != links_.directory().map.partitions()))
    fail(Code::invalid_argument, "the cursor is from another job");
  const std::shared_ptr<OpenTable> table = tables_.find(header.stream());
  if (!table && !header.has_ping()) fail(Code::not_found, "the table was dropped");
  detour.split = header.has_batch()
                     ? split_batch(std::move(request.frame), table->definition,
                                   links_.directory().map.partitions())
                     : split_scope(header, table ? table->definition.routing : Routing(),
                                   detour.scope_shards->map);
  detour.unsent[0] = detour.split->all_items();
}

void ShardRouter::dispatch(PartId id, Detour& detour) {
  if (!detour.split) split(detour);
  for (const bool was_executed : {true, false}) {
    const Items unsent = std::exchange(detour.unsent[was_executed ? 1 : 0], {});
    for (auto& [shard, items] : detour.split->by_owner(unsent, links_.directory().map)) {
      Outgoing request = detour.split->piece(items, epoch_, was_executed);
      const std::uint64_t number = ++last_piece_;
      request.deadline = detour.part.request.deadline;
      request.then =
          context_.then([this, id, number](Reply& reply) { on_piece_reply(id, number, reply); });
      Piece& piece = detour.pieces[number] = {std::move(items), {}, request.bytes};
      ++open_requests_;
      piece_bytes_ += piece.bytes;
      piece.ticket = links_.send(shard, std::move(request));
    }
  }
}

void ShardRouter::on_piece_reply(PartId id, std::uint64_t number, const Reply& reply) {
  const auto found = detours_.find(id);
  if (found == detours_.end()) return;
  Detour& detour = found->second;
  const auto piece = detour.pieces.extract(number);
  if (!piece) return;
  --open_requests_;
  piece_bytes_ -= piece.mapped().bytes;
  Status status = reply.status;
  if (reply.request) {
    status = status_of_running([&] { take_refusal(id, detour, piece.mapped().items, reply); });
  } else if (status.ok()) {
    status = detour.split->absorb(piece.mapped().items, reply.frame);
  }
  detour.may_have_applied |=
      reply.status.ok() || reply.status.may_have_applied() || reply.fate == Reply::Fate::unknown;
  if (detour.status.ok()) detour.status = status;
  if (reply.fate != Reply::Fate::answered || (detour.pieces.empty() && !queue_.contains(id)))
    finish(id, detour, reply.fate);
  advance();
}

// A piece has the same deadline, and its failure says which shard was late.
void ShardRouter::time_out(PartId id) {
  Detour& detour = detours_.at(id);
  if (!detour.pieces.empty() && !queue_.contains(id)) return;
  detour.status = {Code::timed_out,
                   links_.directory().epoch < needed_epoch_
                       ? "the scheduler did not say in time where its rows have moved"
                       : "rows have moved, and an earlier request did not end in time"};
  finish(id, detour, Reply::Fate::unsent);
  advance();
}

void ShardRouter::withdraw_pieces(Detour& detour) {
  for (const auto& [number, piece] : std::exchange(detour.pieces, {})) {
    detour.may_have_applied |= piece.ticket.withdraw();
    --open_requests_;
    piece_bytes_ -= piece.bytes;
  }
}

void ShardRouter::finish(PartId id, Detour& detour, Reply::Fate fate) {
  withdraw_pieces(detour);
  queue_.erase(id);
  detour.deadline = {};
  Frame reply;
  Status& status = detour.status;
  if (status.ok()) status = status_of_running([&] { reply = detour.split->merged_reply(); });
  if (!status.ok()) status = {status.code(), status.message(), detour.may_have_applied};
  // Drop the views of the caller's memory, or its slots would count as in use.
  detour.split = nullptr;
  detour.part.request.frame = {};
  detour.part.request.then.deliver(fate, status, std::move(reply));
}

}  // namespace shardwire

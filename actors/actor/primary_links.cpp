#include "actors/actor/primary_links.hpp"

#include "storage/memory/segment.hpp"

namespace shardwire {

bool PrimaryLinks::is_news(const wire::Primaries::Primary& primary) const {
  const auto found = shards_.find(primary.shard());
  return found == shards_.end() || primary.term() > found->second.term;
}

void PrimaryLinks::adopt(const wire::Primaries::Primary& primary, PeerId peer) {
  Shard& shard = shards_[primary.shard()];
  shard.term = primary.term();
  shard.outage = primary.has_outage() ? from_wire(primary.outage()) : Status();
  resend(primary.shard(), peer,
         std::exchange(shard.first_term, primary.first_term()) != primary.first_term());
}

void PrimaryLinks::resend(ShardId id, PeerId peer, bool has_lost_write_ids) {
  Shard& shard = shards_.at(id);
  shard.peer = peer;
  ++shard.resends;
  for (auto& [number, open] : shard.open) recall(open);
  for (auto it = shard.open.begin(); it != shard.open.end();) {
    auto& [number, open] = *it;
    if (shard.outage.ok() && !(has_lost_write_ids && open.may_be_executed)) {
      send(id, shard, number, open);
      ++it;
      continue;
    }
    give_up(open, shard.outage.ok()
                      ? failure(Code::data_lost,
                                "all copies of {} have died; load a checkpoint or accept the loss",
                                to_string(home_of(id)))
                      : shard.outage);
    it = shard.open.erase(it);
  }
}

// A former primary that was frozen may write into the loan at any later time.
void PrimaryLinks::recall(Open& open) {
  const MutableBytes loan = std::exchange(open.shared_loan, {});
  open.request.frame.loan = {};
  open.deadline = {};
  if (!std::exchange(open.attempt, {}).withdraw()) return;
  open.may_be_executed = true;
  if (Segment* segment = Segment::of(loan)) segment->mark_unreusable();
}

void PrimaryLinks::give_up(Open& open, const Status& cause) {
  open.request.then.fail(open.may_be_executed ? Reply::Fate::unknown : Reply::Fate::unsent, cause);
}

Ticket PrimaryLinks::request(ShardId id, Outgoing&& request) {
  Shard& shard = shards_[id];
  if (!shard.outage.ok()) {
    request.then.fail(Reply::Fate::unsent, shard.outage);
    return {this};
  }
  if (request.finish) std::exchange(request.finish, nullptr)(request.frame);
  const std::uint64_t number = ++last_number_;
  Open& open = shard.open.emplace_hint(shard.open.end(), number, Open{std::move(request)})->second;
  shard.term != 0 ? send(id, shard, number, open) : await_primary(id, number, open);
  return {this, id, number};
}

void PrimaryLinks::send(ShardId id, Shard& shard, std::uint64_t number, Open& open) {
  Frame& frame = open.request.frame;
  if (Segment::of(frame.loan) != nullptr) open.shared_loan = frame.loan;
  Outgoing attempt{{frame.header, frame.parts, std::exchange(frame.loan, {})},
                   open.request.bytes,
                   open.request.deadline,
                   context_.then([this, id, resends = shard.resends, number](Reply& reply) {
                     on_reply(id, resends, number, reply);
                   })};
  wire::Addressee& addressee = *attempt.frame.header.mutable_addressee();
  addressee.set_shard(id);
  addressee.set_term(shard.term);
  addressee.set_is_resent(open.may_be_executed);
  wire::WriteId& write_id = *addressee.mutable_id();
  write_id.set_rank(rank_);
  write_id.set_incarnation(endpoint_.incarnation());
  write_id.set_number(number);
  write_id.set_first_open(shard.open.begin()->first);
  open.attempt = endpoint_.request(shard.peer, std::move(attempt));
}

void PrimaryLinks::await_primary(ShardId id, std::uint64_t number, Open& open) {
  open.attempt = {};
  open.shared_loan = {};
  if (open.request.deadline == never) return;
  open.deadline = context_.at(open.request.deadline, [this, id, number] {
    auto late = shards_.at(id).open.extract(number);
    const Status& last_failure = late.mapped().last_failure;
    give_up(late.mapped(),
            failure(Code::timed_out, "{} got no new primary in time{}{}", to_string(home_of(id)),
                    last_failure.ok() ? "" : ": ", last_failure.message()));
  });
}

void PrimaryLinks::on_reply(ShardId id, std::uint64_t resends, std::uint64_t number, Reply& reply) {
  Shard& shard = shards_.at(id);
  const auto found = shard.open.find(number);
  if (resends != shard.resends || found == shard.open.end()) return;
  Open& open = found->second;
  const bool is_answered = reply.fate == Reply::Fate::answered;
  const Code code = reply.status.code();
  if (is_answered ? reply.frame.header.has_wrong_term()
                  : code != Code::timed_out && code != Code::closed) {
    open.may_be_executed |= reply.fate != Reply::Fate::unsent;
    open.last_failure = reply.status;
    return await_primary(id, number, open);
  }
  if (!is_answered && open.may_be_executed) reply.fate = Reply::Fate::unknown;
  const Continuation then = std::move(open.request.then);
  shard.open.erase(found);
  if (then.run) then.run(reply);
}

bool PrimaryLinks::withdraw(std::uint64_t id, std::uint64_t number) {
  if (number == 0) return false;
  const auto open = shards_.at(static_cast<ShardId>(id)).open.extract(number);
  return !open || open.mapped().attempt.withdraw() || open.mapped().may_be_executed;
}

void PrimaryLinks::revoke_loan(std::uint64_t id, std::uint64_t number) {
  if (number == 0) return;
  auto& all = shards_.at(static_cast<ShardId>(id)).open;
  const auto found = all.find(number);
  if (found == all.end()) return;
  found->second.attempt.revoke_loan();
  found->second.request.frame.loan = {};
}

}  // namespace shardwire

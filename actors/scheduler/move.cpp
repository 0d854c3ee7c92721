#include "actors/scheduler/move.hpp"

#include "actors/scheduler/stored_forms.hpp"

namespace shardwire {

Move::Move(SchedulerState& state, const Catalog& catalog, std::uint64_t id, Rebalance plan)
    : state_(state),
      id_(id),
      plan_(std::move(plan)),
      source_(state.members.address_of(plan_.source)),
      target_(state.members.address_of(plan_.target)) {
  state_.resize.has_begun_a_move = true;
  fan_out_ = state_.gather([this](FanOut::Answers& answers) {
    const Status created = first_failure(answers);
    was_target_unfit_ = !created.ok();
    created.ok() ? copy() : end(created);
  });
  if (state_.members.owns_rows(plan_.target)) return;
  for (const wire::TableEntry& table : catalog.all_entries()) {
    wire::Header request;
    *request.mutable_create_table() = table;
    state_.ask(fan_out_, target_, std::move(request));
  }
}

Move::Move(SchedulerState& state, const stored::Move& stored)
    : state_(state),
      id_(0),
      plan_(from_stored(stored.source().node()), from_stored(stored.target().node())),
      source_{stored.source().id(), stored.source().peer()},
      target_{stored.target().id(), stored.target().peer()} {
  tell_shards(stored.has_succeeded() ? Status()
                                     : Status(Code::busy, "the scheduler has restarted"));
}

void Move::store(stored::Move& stored) const {
  const auto store_shard = [](stored::Move::Shard& entry, const NodeId& node,
                              const ShardAddress& address) {
    *entry.mutable_node() = to_stored(node);
    entry.set_id(address.id);
    entry.set_peer(address.peer);
  };
  store_shard(*stored.mutable_source(), plan_.source, source_);
  store_shard(*stored.mutable_target(), plan_.target, target_);
  stored.set_has_succeeded(has_succeeded_);
}

wire::Move Move::order_for(const NodeId& shard) const {
  wire::Move order;
  order.set_id(id_);
  order.set_routing_epoch(state_.members.routing_epoch() + 1);
  *order.mutable_own_units() = state_.members.units_of(shard);
  order.mutable_units()->mutable_units()->Add(plan_.units.begin(), plan_.units.end());
  *order.mutable_target() = ClusterMembership::describe(*state_.members.find(target_.peer));
  if (target_.id == 0) return order;
  order.mutable_target_copy()->set_shard(target_.id);
  order.mutable_target_copy()->set_term(state_.members.copies().at(plan_.target).primary_term);
  return order;
}

void Move::ask(const ShardAddress& shard, wire::Header request,
               std::function<void(const wire::Header&)> then) {
  fan_out_ = state_.gather([this, then = std::move(then)](FanOut::Answers& answers) {
    answers.front().status.ok() ? then(answers.front().header) : end(answers.front().status);
  });
  state_.ask(fan_out_, shard, std::move(request));
}

void Move::copy() {
  wire::Header expect;
  *expect.mutable_expect_rows() = order_for(plan_.target);
  ask(target_, std::move(expect), [this](const wire::Header&) {
    wire::Header send;
    *send.mutable_send_rows() = order_for(plan_.source);
    ask(source_, std::move(send), [this](const wire::Header& reply) {
      plan_.units.resize(std::min<std::size_t>(plan_.units.size(), reply.units_taken()));
      stage_ = Stage::caught_up;
    });
  });
}

void Move::on_no_step() {
  if (stage_ != Stage::caught_up) return;
  stage_ = Stage::sealing;
  wire::Header seal;
  seal.mutable_seal_move();
  ask(source_, std::move(seal), [this](const wire::Header& reply) {
    state_.resize.moved_rows += reply.row_count();
    end({});
  });
}

void Move::abort(const Status& cause) {
  if (can_abort()) end(cause);
}

void Move::end(const Status& outcome) {
  if (outcome.ok()) state_.members.move(plan_.units, plan_.target);
  tell_shards(outcome);
  if (outcome.ok()) state_.tell_all(Role::worker, state_.new_roster());
}

// After a success all shards are told, since all of their shares of eviction limits may change.
void Move::tell_shards(const Status& outcome) {
  stage_ = Stage::ending;
  has_succeeded_ = outcome.ok();
  const ClusterMembership& members = state_.members;
  fan_out_ = state_.gather([this, outcome](FanOut::Answers&) { outcome_ = outcome; });
  std::map<NodeId, ShardAddress> told{{plan_.source, source_}, {plan_.target, target_}};
  for (std::size_t i = 0; outcome.ok() && i < members.owners().size(); ++i)
    told.emplace(members.owners()[i], members.address_of(members.owners()[i]));
  for (const auto& [shard, address] : told) {
    if (address.id != 0 && !members.copies().contains(shard)) continue;  // It has left the job.
    wire::Header request;
    request.mutable_end_move()->set_routing_epoch(outcome.ok() ? members.routing_epoch() : 0);
    *request.mutable_end_move()->mutable_own_units() = members.units_of(shard);
    state_.ask(fan_out_, address, std::move(request));
  }
}

}  // namespace shardwire

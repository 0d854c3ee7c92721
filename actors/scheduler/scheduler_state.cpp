#include "actors/scheduler/scheduler_state.hpp"

#include "actors/scheduler/stored_forms.hpp"

namespace shardwire {

SchedulerState::SchedulerState(const Context& scheduler, JobShape shape, Monitor& own_monitor)
    : context(scheduler), monitor(own_monitor), members(shape) {
  decisions.keep<stored::Members>("members", members);
  decisions.keep<stored::ShardMap>("map", members);
  decisions.keep<wire::Numbers>("fenced", members);
  decisions.keep<stored::SchedulerState>("scheduler", *this);
  for (const std::uint64_t incarnation : members.fenced()) endpoint.fence(incarnation);
}

void SchedulerState::store(stored::SchedulerState& stored) const {
  stored.set_last_term(last_term);
  stored.set_failovers(failovers);
  stored.set_is_ending(is_ending);
  *stored.mutable_outcome() = to_wire(outcome);
  for (const NodeId& shard : lost_shards) *stored.add_lost_shards() = to_stored(shard);
  for (const auto& [name_space, history] : histories) {
    stored::SchedulerState::History& entry = *stored.add_histories();
    entry.set_name_space(name_space);
    entry.mutable_own_generations()->Add(history.own_generations.begin(),
                                         history.own_generations.end());
    entry.mutable_saved_names()->Add(history.saved_names.begin(), history.saved_names.end());
  }
  for (const auto& [peer, kinds] : subscribers_) {
    stored::SchedulerState::Subscriber& entry = *stored.add_subscribers();
    entry.set_peer(peer);
    entry.set_kinds(kinds);
  }
}

void SchedulerState::restore(const stored::SchedulerState& stored) {
  last_term = stored.last_term();
  failovers = stored.failovers();
  if (failovers != 0) last_failover = context.loop.now();
  is_ending = stored.is_ending();
  outcome = from_stored(stored.outcome());
  for (const stored::NodeId& shard : stored.lost_shards()) lost_shards.insert(from_stored(shard));
  for (const stored::SchedulerState::History& entry : stored.histories()) {
    histories[entry.name_space()] = {
        {entry.own_generations().begin(), entry.own_generations().end()},
        {entry.saved_names().begin(), entry.saved_names().end()}};
  }
  for (const auto& entry : stored.subscribers()) subscribers_[entry.peer()] = entry.kinds();
}

SchedulerState::TeamStepList SchedulerState::list_team_steps() const {
  TeamStepList list;
  for (const auto& [team, steps] : team_steps) {
    wire::TeamSteps& entry = *list.Add();
    entry.set_name_space(team.name_space);
    entry.set_team(team.name);
    entry.set_steps(steps);
  }
  return list;
}

void SchedulerState::set_team_steps(const TeamStepList& list) {
  team_steps.clear();
  for (const wire::TeamSteps& entry : list)
    team_steps[{entry.name_space(), entry.team()}] = entry.steps();
}

FanOut SchedulerState::gather(FanOut::Then then) const {
  return {context, [this, then = std::move(then)](FanOut::Answers& answers) {
            if (!is_ending) then(answers);
          }};
}

FanOut SchedulerState::ask_all(Role role, const wire::Header& request, FanOut::Then then) {
  FanOut fan_out = gather(std::move(then));
  for (const PeerId peer : members.peers(role)) fan_out.send(endpoint, peer, request);
  return fan_out;
}

FanOut SchedulerState::ask_owners(const wire::Header& request, FanOut::Then then) {
  FanOut fan_out = gather(std::move(then));
  for (const ShardAddress& shard : members.owner_addresses()) ask(fan_out, shard, request);
  return fan_out;
}

void SchedulerState::send(const ShardAddress& shard, Outgoing&& request) {
  shard.id == 0 ? endpoint.request(shard.peer, std::move(request))
                : primaries.request(shard.id, std::move(request));
}

wire::Header SchedulerState::new_roster() const {
  wire::Header news;
  *news.mutable_new_roster() = members.describe(true);
  return news;
}

void SchedulerState::tell_of_departure(int server, const Status& cause) {
  wire::Header news;
  news.mutable_server_died()->set_rank(server);
  *news.mutable_server_died()->mutable_cause() = to_wire(cause);
  tell_all(Role::worker, news);
}

void SchedulerState::tell_all(Role role, const wire::Header& request) {
  for (const PeerId peer : members.peers(role)) endpoint.request(peer, {{request}});
}

void SchedulerState::warn(PeerId worker, const std::string& text) {
  if (worker == 0) return context.log.warn("{}", text);
  wire::Header request;
  request.set_warning(text);
  endpoint.request(worker, {{std::move(request)}});
}

std::string SchedulerState::first_awaited(const FanOut& fan_out) const {
  const std::vector<PeerId> awaited = fan_out.awaited();
  const std::string name = awaited.empty() ? "" : endpoint.describe(awaited.front()).name;
  return name.empty() ? "a node" : name;
}

void SchedulerState::publish(const Event& event, const std::optional<std::string>& name_space) {
  monitor.publish(event);
  std::erase_if(subscribers_,
                [this](const auto& entry) { return members.active(entry.first) == nullptr; });
  for (const auto& [peer, kinds] : subscribers_) {
    const Member& member = *members.find(peer);
    if (!name_space || member.node.role != Role::worker || member.name_space == *name_space)
      post_event(member, kinds, event);
  }
}

void SchedulerState::subscribe(const Member& newcomer, EventKinds kinds) {
  if (kinds == 0) return;
  subscribers_[newcomer.peer] = kinds;
  for (const auto& [node, member] : members.all()) {
    if (member.is_active() && node.shard == 0) post_event(newcomer, kinds, NodeJoined{node});
  }
}

// A team hears only of its own workers, and by their ranks in it.
void SchedulerState::post_event(const Member& to, EventKinds kinds, Event event) {
  if (((kinds >> event.index()) & 1U) == 0) return;
  NodeId* const node = std::visit(
      [](auto& any) -> NodeId* {
        if constexpr (requires { any.node; }) return &any.node;
        return nullptr;
      },
      event);
  if (node != nullptr && node->role == Role::worker) {
    const JobShape team = members.shape_for(to);
    if (!team.has(*node)) return;
    node->rank -= static_cast<int>(team.first_worker);
  }
  wire::Header header;
  *header.mutable_event() = to_wire(event);
  endpoint.post(to.peer, event_stream, std::move(header));
}

}  // namespace shardwire

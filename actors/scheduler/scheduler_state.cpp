#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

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
      post_event(peer, kinds, event);
  }
}

void SchedulerState::subscribe(PeerId peer, EventKinds kinds) {
  if (kinds == 0) return;
  subscribers_[peer] = kinds;
  for (const auto& [node, member] : members.all()) {
    if (member.is_active() && node.shard == 0) post_event(peer, kinds, NodeJoined{node});
  }
}

void SchedulerState::post_event(PeerId peer, EventKinds kinds, const Event& event) {
  if (((kinds >> event.index()) & 1U) == 0) return;
  wire::Header header;
  *header.mutable_event() = to_wire(event);
  endpoint.post(peer, event_stream, std::move(header));
}

}  // namespace shardwire

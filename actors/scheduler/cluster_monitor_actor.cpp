#include "actors/scheduler/cluster_monitor_actor.hpp"

#include "actors/monitor/event_wire.hpp"
#include "actors/protocol/streams.hpp"

namespace shardwire {
namespace {

using wire::NodeSurvey;

constexpr Duration survey_time = std::chrono::seconds(1);

}  // namespace

ClusterMonitorActor::ClusterMonitorActor(Context context, Endpoint& endpoint, JobShape shape,
                                         Monitor& monitor,
                                         std::shared_ptr<const wire::NodeSurvey> served)
    : Actor(std::move(context)),
      endpoint_(endpoint),
      shape_(shape),
      monitor_(monitor),
      served_(std::move(served)) {}

void ClusterMonitorActor::on(NodeAdmitted& admitted) {
  if (admitted.wanted_events != 0) {
    listeners_[admitted.peer] = admitted.wanted_events;
    for (const auto& [peer, node] : hosts_) {
      if (node.shard == 0) tell(admitted.peer, NodeJoined{node});
    }
  }
  members_[admitted.node] = {admitted.peer};
  hosts_[admitted.peer] = admitted.node;
  if (admitted.node.shard == 0) announce(NodeJoined{admitted.node});
}

void ClusterMonitorActor::on(NodeGone& gone) {
  Member* member = member_at(gone.peer);
  if (member == nullptr) return;
  member->last.set_state(gone.cause.ok() ? NodeSurvey::LEFT : NodeSurvey::DEAD);
  member->cause = gone.cause;
  member->last.clear_waiting();
  member->last.clear_under_way();
  member->last.clear_unanswered();
  member->last.clear_unreachable();
  listeners_.erase(gone.peer);
  const NodeId node = hosts_.extract(gone.peer).mapped();
  if (node.shard == 0) announce(NodeLeft{node, gone.cause});
}

void ClusterMonitorActor::on(LinkChanged& change) {
  monitor_.note(change);
  const auto host = hosts_.find(change.peer);
  if (host == hosts_.end() || host->second.shard != 0 || has_ended_) return;
  if (change.state == LinkChanged::State::silent || change.state == LinkChanged::State::broken)
    announce(NodeSuspected{host->second, change.cause});
}

void ClusterMonitorActor::on(Announcement& announcement) {
  if (!settings().metrics->empty()) stragglers_.note(announcement, loop().now());
  if (announcement.generation != Announcement::of_step) announce(announcement.event);
}

void ClusterMonitorActor::on(SurveyWanted& wanted) {
  if (hosts_.empty() || has_ended_) return wanted.survey.set_value(sum_up());
  rounds_[++last_round_] = {std::move(wanted.survey), hosts_.size()};
  for (const auto& [peer, host] : hosts_) {
    Outgoing request{.deadline = loop().now() + survey_time, .tag = {last_round_, peer}};
    request.frame.header.set_stream(survey_stream);
    request.frame.header.mutable_survey();
    endpoint_.request(peer, std::move(request));
  }
}

void ClusterMonitorActor::on(Reply& reply) {
  if (Member* member = member_at(reply.tag.part)) {
    if (reply.status.ok()) member->last = reply.frame.header.node_survey();
    member->last.set_state(reply.status.ok() ? NodeSurvey::UP : NodeSurvey::SILENT);
  }
  const auto round = rounds_.find(reply.tag.call);
  if (round == rounds_.end() || --round->second.awaited != 0) return;
  rounds_.extract(round).mapped().survey.set_value(sum_up());
}

// A worker's last counts, before it leaves.
void ClusterMonitorActor::on(Request& request) {
  if (!request.frame.header.is_post())
    return endpoint_.reply(request.from, Status(Code::protocol_error, "it knows no such request"));
  if (Member* member = member_at(request.from.peer))
    member->last = request.frame.header.node_survey();
}

void ClusterMonitorActor::on(Stop& stop) {
  has_ended_ |= stop.cause.code() == Code::closed;
  for (auto& [id, round] : std::exchange(rounds_, {})) round.survey.set_value(sum_up());
}

void ClusterMonitorActor::announce(const Event& event) {
  monitor_.publish(event);
  for (const auto& [peer, kinds] : listeners_) tell(peer, event);
}

void ClusterMonitorActor::tell(PeerId peer, const Event& event) {
  if (((listeners_.at(peer) >> event.index()) & 1U) == 0) return;
  Outgoing post;
  post.frame.header.set_stream(event_stream);
  post.frame.header.set_is_post(true);
  *post.frame.header.mutable_event() = to_wire(event);
  endpoint_.request(peer, std::move(post));
}

ClusterMonitorActor::Member* ClusterMonitorActor::member_at(PeerId peer) {
  const auto host = hosts_.find(peer);
  return host == hosts_.end() ? nullptr : &members_.at(host->second);
}

wire::Survey ClusterMonitorActor::sum_up() const {
  wire::Survey survey;
  survey.set_uptime_ns((loop().now() - started_).count());
  const auto add = [&](const NodeId& host, const NodeSurvey& its) {
    NodeSurvey& node = *survey.add_nodes() = its;
    node.set_node(node_name(host));
    if (host.role == Role::server) node.set_shard(host.shard);
    node.set_barrier_delay_ns(stragglers_.delay_by(host).count());
  };
  NodeSurvey own = survey_of(endpoint_);
  own.MergeFrom(*served_);
  monitor_.add_to(own);
  add({Role::scheduler}, own);
  for (const auto& [host, member] : members_) add(host, member.last);
  stragglers_.add_to(survey, loop().now());
  list_troubles(survey);
  return survey;
}

void ClusterMonitorActor::list_troubles(wire::Survey& survey) const {
  if (has_ended_) return survey.add_troubles("the job has ended");
  const BarrierParticipants all{
      0, BarrierParticipants::bit_of(Role::server) | BarrierParticipants::bit_of(Role::worker)};
  const auto absent =
      shape_.absent_from(all, [this](const NodeId& it) { return members_.contains(it); });
  if (!absent.empty()) survey.add_troubles("waiting for " + list_nodes(absent));
  for (const auto& [host, member] : members_) {
    if (host.role == Role::worker && shape_.is_standing()) continue;  // Clients come and go.
    if (member.last.state() == NodeSurvey::SILENT)
      survey.add_troubles(to_string(host) + " does not answer");
    for (const std::string& peer : member.last.unreachable())
      survey.add_troubles(fmt::format("{} cannot reach {}", to_string(host), peer));
    if (member.last.state() == NodeSurvey::DEAD && host.shard == 0)
      survey.add_troubles(
          fmt::format("{} is dead: {}", node_name(host), printable(member.cause.message())));
  }
}

}  // namespace shardwire

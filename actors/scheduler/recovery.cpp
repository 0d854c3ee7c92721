#include "actors/scheduler/recovery.hpp"

#include "proto/failure.hpp"

namespace shardwire {

void Recovery::advance() {
  const ClusterMembership& members = state_.members;
  if (fan_out_.is_open() || members.outage().ok() || !members.has_all_servers()) return;
  fan_out_ = state_.gather([this](FanOut::Answers& answers) {
    for (const FanOut::Answer& answer : answers) {
      if (!answer.status.ok()) return reject_(answer.target, answer.status);
    }
    tell_workers();
  });
  for (const auto& [node, cause] : members.deaths()) {
    if (node.role != Role::server) continue;
    for (const PeerId shard : members.peers(Role::server, node.rank)) {
      if (!members.owns_rows(state_.members.find(shard)->node)) continue;
      for (const wire::TableEntry& table : catalog_.all_entries()) {
        wire::Header request;
        *request.mutable_create_table() = table;
        request.mutable_create_table()->set_lost(true);
        fan_out_.send(state_.endpoint, shard, std::move(request));
      }
    }
  }
}

void Recovery::tell_workers() {
  fan_out_ = state_.ask_all(Role::worker, state_.new_roster(), [this](FanOut::Answers&) {
    state_.members.end_outage();
    state_.context.log.info("every dead server has been replaced");
  });
}

}  // namespace shardwire

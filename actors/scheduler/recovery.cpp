#include "actors/scheduler/recovery.hpp"

#include "proto/failure.hpp"

namespace shardwire {

void Recovery::on_server_death(int rank, const Status& cause) {
  fan_out_ = {};
  wire::Header news;
  news.mutable_server_died()->set_rank(rank);
  *news.mutable_server_died()->mutable_cause() = to_wire(cause);
  state_.tell_all(Role::worker, news);
}

void Recovery::advance() {
  const ClusterMembership& members = state_.members;
  if (fan_out_.is_open() || members.outage().ok() || !members.has_all_servers()) return;
  std::vector<SchedulerState::Ask> asks;
  std::vector<PeerId> asked;
  for (const auto& [node, cause] : members.deaths()) {
    if (node.role != Role::server) continue;
    for (const PeerId shard : members.peers(Role::server, node.rank)) {
      for (wire::TableEntry& table : catalog_.entries()) {
        table.set_lost(true);
        *asks.emplace_back(SchedulerState::Ask{shard, {}}).request.mutable_create_table() =
            std::move(table);
        asked.push_back(shard);
      }
    }
  }
  fan_out_ = state_.ask(std::move(asks), [this, asked](FanOut::Replies& replies) {
    for (std::size_t i = 0; i < replies.size(); ++i) {
      if (!replies[i].status.ok()) return reject_(asked[i], replies[i].status);
    }
    tell_workers();
  });
}

void Recovery::tell_workers() {
  wire::Header news;
  *news.mutable_servers_replaced() = state_.members.describe(true);
  fan_out_ = state_.ask_all(Role::worker, news, [this](FanOut::Replies&) {
    state_.members.end_outage();
    state_.context.log.info("every dead server has been replaced");
  });
}

}  // namespace shardwire

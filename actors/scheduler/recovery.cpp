#include "actors/scheduler/recovery.hpp"

#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

void Recovery::on_death(std::uint32_t server, const Status& cause) {
  if (job_.outage.ok()) job_.outage = cause;
  replaced_.insert(server);
  job_.rounds.forget(round_);
  wire::Header news;
  news.mutable_server_died()->set_rank(server);
  *news.mutable_server_died()->mutable_cause() = to_wire(cause);
  job_.rounds.start(FanOut::ask_all(job_.roster.worker_peers(), news), [](FanOut::Replies&) {});
}

void Recovery::on_join() {
  if (!job_.roster.has_all_servers()) return;
  job_.catalog.set_shards(job_.roster.shards());
  std::vector<FanOut::Ask> asks;
  std::vector<PeerId> asked;
  for (const PeerId shard : job_.roster.shards()) {
    if (!replaced_.contains(*job_.roster.server_rank(shard))) continue;
    for (wire::TableEntry& table : job_.catalog.entries()) {
      table.set_lost(true);
      *asks.emplace_back(FanOut::Ask{shard, {}}).request.mutable_create_table() = std::move(table);
      asked.push_back(shard);
    }
  }
  if (asks.empty()) return tell_workers();
  round_ = job_.rounds.start(std::move(asks), [this, asked](FanOut::Replies& replies) {
    for (const Reply& reply : replies) {
      if (!reply.status.ok()) return reject_(asked[reply.tag.part], reply.status);
    }
    tell_workers();
  });
}

void Recovery::tell_workers() {
  wire::Header news;
  *news.mutable_servers_replaced() = job_.roster.describe(true);
  round_ = job_.rounds.start(FanOut::ask_all(job_.roster.worker_peers(), news),
                             [this](FanOut::Replies&) {
                               replaced_.clear();
                               job_.outage = {};
                               recovered_();
                             });
}

}  // namespace shardwire

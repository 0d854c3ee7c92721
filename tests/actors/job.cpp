#include "tests/actors/job.hpp"

#include <numeric>

#include "actors/node/node.hpp"
#include "actors/testing/simulated_pool.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

// RDMA cannot listen on loopback only, so it needs a token.
constexpr const char* rdma_token = "secret";

}  // namespace

std::string name_of(Way way) {
  return std::array{"embedded", "tcp", "sim", "shm", "rdma"}.at(static_cast<int>(way));
}

Cluster::Cluster(Way way, std::uint64_t seed, std::shared_ptr<Disk> disk,
                 const Extensions& extensions)
    : way_(way), simulation_(seed), platform_(real_platform({}, extensions)) {
  platform_.disk = std::move(disk);
  if (way == Way::sim) platform_.make_pool = make_simulated_pool;
  platform_.make_loop = [this, real = platform_.make_loop] {
    std::unique_ptr<Loop> loop = way_ == Way::sim ? simulation_.make_loop() : real();
    last_loop_ = loop.get();
    return loop;
  };
}

Settings Cluster::complete(Settings settings) const {
  if (!settings.listen && way_ == Way::sim) settings.listen = "sim://host:0";
  if (way_ != Way::sim && way_ != Way::embedded) settings.transport = name_of(way_);
  if (way_ == Way::rdma) settings.token = rdma_token;
  if (!settings.log_level) settings.log_level = "off";
  return settings;
}

Node Cluster::start_scheduler(Settings settings) {
  return shardwire::start_scheduler(platform_, complete(std::move(settings)));
}

Node Cluster::start_server(Settings settings) {
  return shardwire::start_server(platform_, complete(std::move(settings)));
}

std::shared_ptr<Session> Cluster::start_worker(Settings settings) {
  return Session::start(platform_, complete(std::move(settings)));
}

Result<Worker> Cluster::finish_joining(const std::shared_ptr<Session>& session) {
  if (Status status = session->finish_joining(); !status.ok()) return status;
  return Worker(session);
}

Job::Job(const JobPlan& plan) : cluster(plan.way, plan.seed, plan.disk, plan.extensions) {
  Settings settings = plan.settings;
  if (plan.way == Way::embedded) {
    settings.shards = plan.servers * settings.shards.value_or(1);
  } else {
    settings.servers = plan.servers;
    settings.workers = plan.workers;
    settings.scheduler = scheduler.emplace(cluster.start_scheduler(settings)).address();
    for (int rank = 0; rank < plan.servers; ++rank) {
      settings.rank = rank;
      if (plan.servers_apart) {
        processes.emplace_back(fmt::format(
            "env SHARDWIRE_SCHEDULER={} SHARDWIRE_TRANSPORT={} SHARDWIRE_TOKEN={} "
            "SHARDWIRE_RANK={} "
            "SHARDWIRE_SHARDS={} server",
            *settings.scheduler, name_of(plan.way), plan.way == Way::rdma ? rdma_token : "", rank,
            settings.shards.value_or(1)));
        continue;
      }
      servers.push_back(cluster.start_server(settings));
      last_shard = &cluster.last_loop();
    }
  }
  std::vector<std::shared_ptr<Session>> sessions;
  for (int rank = 0; rank < plan.workers; ++rank) {
    settings.rank = rank;
    sessions.push_back(cluster.start_worker(settings));
  }
  for (const auto& session : sessions) workers.push_back(Cluster::finish_joining(session).value());
}

std::promise<void> Job::freeze_shard() const {
  std::promise<void> thaw;
  const auto frozen = std::make_shared<std::promise<void>>();
  last_shard->post([frozen, thawed = thaw.get_future().share()] {
    frozen->set_value();
    thawed.wait();
  });
  frozen->get_future().wait();
  return thaw;
}

Floats pull(const Table& table, const Keys& keys) {
  Floats rows(keys.size() * table.definition().dim, -1);
  table.pull(keys, rows).wait().value();
  return rows;
}

Keys first_keys(std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), 0);
  return keys;
}

}  // namespace shardwire

#pragma once

#include "actors/runtime/node_status.hpp"
#include "actors/service/service_actor.hpp"
#include "actors/shard/replica.hpp"
#include "storage/memory/memory_reserve.hpp"

namespace shardwire {

struct ShardOptions {
  Address scheduler;
  Address listen;
  Address advertise{};  ///< An empty host or a port of 0 stands for that of the bound address.
  std::optional<int> rank{};
  std::uint64_t server = 0;               ///< Random, and the same for all shards of the server.
  int index = 0;                          ///< Within the server.
  std::shared_ptr<MemoryLimit> memory{};  ///< Shared by all shards of the server.
};

/// One thread of a server. It holds a shard, which is one part of every table, or with replicas the
/// copies of several shards. It passes each request to the one that it is for.
class ShardActor final : public Actor {
 public:
  using Handle = shardwire::Handle<Request, PeerLost, LinkChanged, EnterBarrier>;

  /// Throws `Error` if it cannot listen.
  ShardActor(const Context& context, Runtime& runtime, const ShardOptions& options,
             std::shared_ptr<NodeStatus> status);

  using Actor::on;
  void on(Request& request) override;
  void on(PeerLost& lost);
  void on(LinkChanged& change);
  void on(EnterBarrier& entry);
  void on(RunTask& run) override;
  void on(Stop& stop) override { end(stop.cause); }
  void advance() override;

 private:
  void join(const Address& scheduler, const wire::Header& request, Time deadline);
  void on_joined(const wire::Roster& roster);

  void serve_mirror(Request& request);
  /// Returns false if the request is for a shard.
  bool serve_as_host(const Request& request);
  void ping_shard(const ReturnAddress& from, const wire::Roster::Shard& host);
  Replica& replica_of(ShardId shard);
  bool is_early(const Request& request);
  void pass_to_replica(Request request);

  NodeMetrics metrics();
  void end(const Status& outcome);

  std::shared_ptr<NodeStatus> status_;
  Monitor& monitor_;
  bool is_first_;  // The first shard speaks for its server in events, barriers and link metrics.
  MemoryReserve reserve_;
  ShardHost host_;
  Endpoint& endpoint_ = host_.endpoint;
  std::shared_ptr<ShardState> own_state_ = host_.new_state(0);
  Primary own_shard_{host_, own_state_, nullptr};  // It stays empty in a job with replicas.
  std::map<ShardId, Replica> replicas_;
  /// By shard: the requests of a term that the scheduler has yet to tell us of.
  ParkedRequests early_{context(), std::bind_front(&ShardActor::is_early, this),
                        std::bind_front(&ShardActor::pass_to_replica, this)};
  HostedServices services_;
  std::vector<EnterBarrier> entries_before_joining_;
  std::optional<Status> job_outcome_;  // Once the scheduler has announced the shutdown.
};

}  // namespace shardwire

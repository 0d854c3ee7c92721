#pragma once

#include "actors/runtime/node_status.hpp"
#include "actors/service/service_actor.hpp"
#include "actors/shard/eviction_scheduler.hpp"
#include "actors/shard/loader.hpp"
#include "actors/shard/mover.hpp"
#include "actors/shard/saver.hpp"
#include "actors/shard/sliced_step.hpp"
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

/// Owns one part of every table, and answers workers' requests for those rows.
class ShardActor final : public Actor {
 public:
  using Handle = shardwire::Handle<Request, PeerLost, LinkChanged, EnterBarrier>;

  /// Throws `Error` if it cannot listen.
  ShardActor(const Context& context, Runtime& runtime, const ShardOptions& options,
             std::shared_ptr<NodeStatus> status);

  using Actor::on;
  void on(Request& request) override;
  void on(PeerLost& lost);
  void on(LinkChanged& change) { monitor_.note(change); }
  void on(EnterBarrier& entry);
  void on(RunTask& run) override;
  void on(Stop& stop) override { end(stop.cause); }

 private:
  void join(const Address& scheduler, const wire::Header& request, Time deadline);
  void on_joined(const wire::Roster& roster);

  bool is_from_scheduler(const Request& request) const { return request.from.peer == scheduler_; }
  bool must_wait(const Request& request) const;
  void serve(const Request& request);

  void serve_scheduler(const Request& request);
  void fence_worker(const wire::DeadWorker& worker);
  void create_table(const wire::TableEntry& entry);
  void drop_table(const ReturnAddress& from, std::uint64_t id);
  void continue_step();

  void serve_worker(const Request& request);
  void answer_ping(const ReturnAddress& from);
  void serve_table(const Request& request, TableShard& table);
  void clear_table(const ReturnAddress& from, TableShard& table, const PartitionSet* scope);
  void discard_staged(TableShard& table, std::uint32_t rank, const PartitionSet* scope);

  NodeMetrics metrics();
  void refuse(const Request& request, const Status& cause);
  void end(const Status& outcome);

  std::shared_ptr<NodeStatus> status_;
  Monitor& monitor_;
  bool is_first_;  // The first shard speaks for its server in events, barriers and link metrics.
  Endpoint endpoint_{loop(), *settings().token, context().self};
  PeerId scheduler_ = 0;
  MemoryReserve reserve_;
  ShardState state_;
  BlockingExecutor executor_{context()};
  Disposal disposal_{context()};
  std::optional<SlicedStep> step_;
  Alarm next_slice_;
  EvictionScheduler evictions_{context(), state_};
  Saver saver_{context(), endpoint_, executor_, state_};
  Loader loader_{context(), endpoint_, executor_, state_};
  Eraser eraser_{context(), state_};
  Mover mover_{
      context(), endpoint_, state_, evictions_, eraser_, disposal_, [this] { parked_.resume(); }};
  HostedServices services_;
  /// By stream: requests for a table that is busy or changing owners, and the scheduler's during a
  /// step.
  ParkedRequests parked_{context(), std::bind_front(&ShardActor::must_wait, this),
                         std::bind_front(&ShardActor::serve, this)};
  std::vector<EnterBarrier> entries_before_joining_;
  std::optional<Status> job_outcome_;  // Once the scheduler has announced the shutdown.
};

}  // namespace shardwire

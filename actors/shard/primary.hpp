#pragma once

#include "actors/actor/parked_requests.hpp"
#include "actors/monitor/monitor.hpp"
#include "actors/shard/eviction_scheduler.hpp"
#include "actors/shard/mirror_feeds.hpp"
#include "actors/shard/mover.hpp"
#include "actors/shard/replicated_load.hpp"
#include "actors/shard/saver.hpp"
#include "actors/shard/sliced_step.hpp"

namespace shardwire {

/// Serves a shard: it answers workers' requests for the rows, and takes part in the scheduler's
/// steps, saves, loads and moves. Without replicas, each shard actor has exactly one.
class Primary {
 public:
  /// `chain` is null without replicas. Otherwise it must stay valid until `stop`.
  Primary(ShardHost& host, std::shared_ptr<ShardState> state, Chain* chain)
      : host_(host), own_state_(std::move(state)), chain_(chain) {}

  /// The scheduler's requests wait until this is called. The arguments are `Mover::start`'s.
  void start(std::uint64_t routing_epoch, const wire::Units* own_units);
  void on(Request& request);
  /// With replicas, call after each message.
  void advance();

  /// While this is set, it starts on no request.
  void set_paused(bool is_paused);
  /// Whether it is paused, and has recorded the end of all that it has begun.
  bool is_quiescent();
  /// It changes nothing from now on. With replicas, its open requests get `wrong_term`.
  void stop();
  /// Call after `stop`, until it returns true. It can then be destroyed without blocking, and with
  /// none of its messages still to come.
  bool wind_down();

  void add_tables_to(std::map<std::uint64_t, NodeMetrics::Table>& tables);

 private:
  bool is_from_scheduler(const Request& request) const {
    return request.from.peer == host_.scheduler;
  }
  bool is_idle() const { return executor_.is_idle() && disposal_.is_idle(); }
  bool never_waits(const wire::Header& request) const;
  bool must_wait(const Request& request) const;
  void serve(const Request& request);
  void serve_resent(const Request& request);
  void execute(const Request& request);

  void serve_scheduler(const Request& request);
  void serve_task(const Request& request);
  void discard_staged(std::uint64_t id, std::uint32_t rank, const PartitionSet* scope);
  void create_table(const wire::TableEntry& entry);
  void drop_table(const ReturnAddress& from, std::uint64_t id);
  void reset_lost_tables(const std::string& name_space);
  void begin_step(const ReturnAddress& from, const wire::Step& step);
  void continue_step();
  bool forget_stepped_gradients();
  void commit_load(const ReturnAddress& from, const wire::CommitLoad& request);

  void serve_worker(const Request& request);
  void answer_ping(const ReturnAddress& from);
  void serve_table(const Request& request, TableShard& table);
  void serve_rows_of(const Request& request, TableShard& table, const PartitionSet* scope);
  void clear_table(const ReturnAddress& from, TableShard& table, const PartitionSet* scope);
  void refuse(const Request& request, const Status& cause);

  ShardHost& host_;
  const Context& context_ = host_.context;
  std::shared_ptr<ShardState> own_state_;
  ShardState& state_ = *own_state_;
  Chain* chain_;
  bool has_started_ = false;
  bool is_paused_ = false;
  Recorder recorder_{context_, state_, chain_};
  Replies replies_{host_.endpoint, recorder_, chain_};
  BlockingExecutor executor_{context_};
  Disposal disposal_{context_};
  std::optional<SlicedStep> step_;
  std::optional<wire::Step> replicated_step_;
  std::uint64_t last_step_id_ = 0;
  Status last_step_outcome_;
  bool step_awaits_backups_ = false;
  Alarm next_slice_;
  EvictionScheduler evictions_{context_, state_};
  MirrorFeeds mirrors_{context_, state_};
  Saver saver_{context_, replies_, executor_, state_};
  Loader loader_{context_, replies_, executor_, state_};
  ReplicatedLoad replicated_load_{context_, state_, loader_, recorder_, disposal_};
  Eraser eraser_{context_, state_, recorder_};
  Mover mover_{host_,      replies_, recorder_, state_,
               evictions_, eraser_,  disposal_, [this] { parked_.resume(); }};
  /// By stream: requests for a table that is busy or changing owners, and the scheduler's during a
  /// step.
  ParkedRequests parked_{context_, std::bind_front(&Primary::must_wait, this),
                         std::bind_front(&Primary::serve, this)};
};

}  // namespace shardwire

#pragma once

#include <shardwire/node.hpp>

#include "actors/call/control_call.hpp"
#include "actors/config/launch.hpp"
#include "actors/mirror/mirror_client.hpp"
#include "actors/worker/worker_actor.hpp"
#include "storage/memory/segment_pool.hpp"

namespace shardwire {

/// The side of a worker that users' threads call: it submits their calls to the actors. It lives as
/// long as any `Worker`, `Table`, `Group` or `Rpc` refers to it. Any thread may use it.
class Session final : public CallOwner, public std::enable_shared_from_this<Session> {
 public:
  /// Sends the request to join. Throws `Error`. The caller must close the session.
  static std::shared_ptr<Session> start(Platform platform, const Settings& settings,
                                        const Launch& launch = {});
  /// Blocks until the job is complete and a few shards have answered. On failure, closes the
  /// session.
  Status finish_joining();
  Session(Platform platform, const Settings& settings);

  Loop& loop() const override { return loop_; }
  const Settings& settings() const override { return runtime_.settings(); }
  std::size_t shard_count() const override { return shared_.shards.count(); }
  const Log& log() const { return runtime_.log(); }
  /// The job as the scheduler described it when this worker joined.
  const wire::Roster& roster() const { return roster_; }
  /// How the shards know this worker. It differs from the roster's rank only in a team.
  std::uint32_t cluster_rank() const { return cluster_rank_in(roster_); }
  bool is_replicated() const { return roster_.has_primaries(); }
  Statistics statistics() const;
  std::string metrics_address() const;
  /// Keeps nodes that run in this process alive until the session closes. A scheduler comes first.
  void host(std::vector<Node> nodes) {
    hosted_ = std::move(nodes);
    hosted_metrics_ = hosted_.empty() ? "" : hosted_.front().metrics_address();
  }
  /// Whether this thread is in a continuation or a hook, where `close` would deadlock.
  bool is_inside() const { return loop_.is_current() || runtime_.is_in_hook(); }
  /// Fails in a standing cluster, unless this worker is in a team.
  Status check_fixed_workers() const;

  /// The shards as they are now.
  Shards shards() const { return shared_.shards.get(); }
  /// Whether the link to any shard can use shared segments.
  bool shares_memory() const;
  /// Whether there is only one shard, and it can write straight into the caller's memory.
  bool is_one_local_shard(const ShardDirectory& directory) const {
    return directory.sharing.size() == 1 &&
           (directory.sharing[0] == Sharing::mapped || settings().scheduler->empty());
  }
  void warn_of_private_slots();
  void warn_if_never_stepped();
  const SegmentPool& pool() const { return pool_; }
  /// Whether a call with this `wire` option sends float32 as bfloat16.
  bool narrows(std::optional<Wire> wire) const { return wire ? *wire == Wire::bf16 : narrows_; }

  const std::shared_ptr<const Communicator>& world() const { return world_; }
  /// Applies to the collectives that are submitted from now on.
  void set_restart_counts(RestartCounts counts);

  /// Hands the call to its actor. If `checked` is a failure, ends the call with it instead.
  Rpc submit(const std::shared_ptr<Call>& call, Status checked = {});
  /// For a call that its caller will wait for. On the loop, it fails with `would_deadlock`.
  Rpc submit_blocking(const std::shared_ptr<ControlCall>& call, Status checked = {});
  Status run(const std::shared_ptr<ControlCall>& call) { return submit_blocking(call).wait(); }
  /// Returns when the call has ended.
  void cancel(const Call& call);
  Result<Rpc> find(std::uint64_t id);

  Status reserve(std::size_t bytes, Time deadline) override;
  void unreserve(std::size_t bytes) override;
  void abandon(const Call& call) override;
  void forget(std::uint64_t id) override;
  void record(std::uint64_t id, const CallLabel& label, Duration latency,
              const Status& status) override;
  Timeline* timeline() const override { return timeline_.get(); }
  void run_callback(Task callback) override;
  void keep_unseen_failure(const Status& status, bool is_of_save) override;
  Status take_unseen_failure(bool for_save) override;

  /// Starts one, unless a mirror of this worker's still has it. Throws `Error`.
  std::shared_ptr<MirrorClient> mirror_client();

  OpenTables& tables() { return shared_.tables; }
  struct BarrierCounts {
    std::atomic<std::uint64_t> entered = 0;
    std::atomic<std::size_t> open = 0;
  };
  BarrierCounts& barriers() { return barriers_; }

  /// Flushes and leaves the job. With a `failure`, the job counts this worker as dead.
  Status close(CallOptions options, const Status& failure = {});
  void abort(std::string_view reason);
  /// Stops the actors, without flushing or telling the scheduler.
  void shut();

 private:
  static Status closed() { return {Code::closed, "the worker has left its job"}; }
  template <class Message>
  void send(const Call& call, Message message) const {
    call.kind() == Call::Kind::collective ? shared_.collectives.send(std::move(message))
                                          : actor_.send(std::move(message));
  }
  Status await_admission(const Rpc& admission);
  Status await_hosted_nodes(CallOptions options);
  Status leave_groups(wire::Leave& leave, CallOptions options);

  std::vector<Node> hosted_;
  std::string hosted_metrics_;
  WorkerActor::Shared shared_;
  SegmentPool pool_;
  Runtime runtime_;
  Loop& loop_;
  Monitor& monitor_;
  std::unique_ptr<Timeline> timeline_;
  Address scheduler_;
  WorkerActor::Handle actor_;
  std::shared_ptr<ControlCall> joining_;
  Rpc joined_;
  wire::Roster roster_;
  std::shared_ptr<const Communicator> world_;
  bool narrows_ = *settings().wire == "bf16";

  std::atomic<std::size_t> in_flight_bytes_ = 0;
  BarrierCounts barriers_;
  std::once_flag warned_of_slots_;
  std::atomic<bool> has_warned_of_steps_ = false;

  std::mutex mirrors_mutex_;
  std::weak_ptr<MirrorClient> mirror_client_;
  /// Links within a process need both their loops, so an embedded job keeps and stops its client.
  std::shared_ptr<MirrorClient> embedded_mirror_client_;

  std::mutex closing_mutex_;  // Held throughout `close`, so that a second call waits for the first.
  std::mutex mutex_;          // Guards the rest.
  bool closed_ = false;
  bool loop_stopped_ = false;
  std::uint64_t last_id_ = 0;
  RecycledMap<std::uint64_t, std::weak_ptr<Call>> calls_;
  Status unseen_failure_;
  Status unseen_save_failure_;
  Time saves_end_by_;
  RestartCounts restart_counts_;
};

inline Session& session_of(const Call& call) { return static_cast<Session&>(call.owner()); }

}  // namespace shardwire

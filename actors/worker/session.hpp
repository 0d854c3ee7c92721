#pragma once

#include <shardwire/node.hpp>

#include "actors/call/control_call.hpp"
#include "actors/collective/communicator.hpp"
#include "actors/config/launch.hpp"
#include "actors/runtime/runtime.hpp"
#include "actors/worker/worker_actor.hpp"
#include "proto/failure.hpp"
#include "storage/memory/segment_pool.hpp"

namespace shardwire {

/// The callers' side of a worker: what its threads share, and their way to the worker actor. It
/// lives as long as any handle does. Any thread may use it.
class Session : public std::enable_shared_from_this<Session> {
 public:
  /// Starts to join. Throws `Error`. Whoever gets the session must close it.
  static std::shared_ptr<Session> start(Platform platform, const Settings& settings,
                                        const Launch& launch = {});
  /// Blocks until the job is complete and every shard has answered. Closes the session if not.
  Status finish_joining();

  Session(Platform platform, const Settings& settings);

  Loop& loop() const { return loop_; }
  const Settings& settings() const { return runtime_.settings(); }
  const Log& log() const { return runtime_.log(); }
  const wire::Roster& roster() const { return roster_; }
  Statistics statistics() const;
  std::string metrics_address() const;
  /// Keeps nodes of its job, the scheduler first if it is among them, until it closes.
  void host(std::vector<Node> nodes) {
    hosted_ = std::move(nodes);
    hosted_metrics_ = hosted_.empty() ? "" : hosted_.front().metrics_address();
  }
  /// Counts a call that has ended, and tells the hooks.
  void record(std::uint64_t id, const CallLabel& label, Duration latency, const Status& status);
  /// Whether this thread is one that closing would have to wait for.
  bool is_inside() const { return loop_.is_current() || runtime_.is_in_hook(); }

  /// A failure in a standing cluster.
  Status check_fixed_workers() const;

  Sharing sharing_with(std::size_t shard) const { return findings_.sharing[shard]; }
  /// Whether any link can use segments.
  bool shares_memory() const;
  /// Whether there is one shard, and it writes the caller's memory itself.
  bool one_shard_is_at_hand() const {
    return findings_.sharing.size() == 1 &&
           (findings_.sharing[0] == Sharing::mapped || settings().scheduler->empty());
  }
  void warn_of_private_slots();
  const SegmentPool& pool() const { return pool_; }

  /// Whether float32 travels as bfloat16 in a call that asks for this.
  bool narrows(std::optional<Wire> wire) const { return wire ? *wire == Wire::bf16 : narrows_; }
  const std::shared_ptr<const Communicator>& world() const { return world_; }

  /// For the collectives that are submitted from now on.
  void adopt(RestartCounts generations);

  /// Hands the call to its actor, or ends it with `verdict` if that is a failure.
  Rpc submit(const std::shared_ptr<Call>& call, Status verdict = {});
  /// For a call that its caller is about to wait for.
  Rpc submit_blocking(const std::shared_ptr<ControlCall>& call, Status verdict = {});
  Status run(const std::shared_ptr<ControlCall>& call) { return submit_blocking(call).wait(); }
  /// These return when the caller's buffers are free.
  void cancel(const Call& call);
  void abandon(const Call& call);

  Result<Rpc> find(std::uint64_t id);
  void forget(std::uint64_t id);

  /// Takes room in the in-flight budget, and waits for it if need be.
  Status reserve(std::size_t bytes, Time deadline);
  void unreserve(std::size_t bytes);

  /// Keeps the first of the failed writes and saves that nobody looked at, for the next flush.
  void keep_unseen_failure(const Status& status, bool is_of_save);
  /// A save is kept from starting by a write's failure, but not by an earlier save's.
  Status take_unseen_failure(bool for_save = false);

  /// Runs users' code on the loop or, once that has stopped, right here. Logs what it throws.
  void run_callback(Task callback);

  OpenTables& tables() { return findings_.tables; }
  std::uint64_t next_task() { return ++tasks_; }
  struct BarrierCounts {
    std::atomic<std::uint64_t> entered = 0;
    std::atomic<std::size_t> open = 0;
  };
  BarrierCounts& barriers() { return barriers_; }

  /// With a `failure`, the job takes this worker for dead.
  Status close(CallOptions options, const Status& failure = {});
  void abort(std::string_view reason);
  /// Closes without flushing or leaving.
  void shut();

 private:
  static Status closed() { return {Code::closed, "the worker has left its job"}; }
  const Mailbox& actor_for(const Call& call) const {
    return call.kind() == Call::Kind::collective ? *findings_.collectives : actor_;
  }
  Status await_admission(const Rpc& admission);
  Status outlast_job(CallOptions options);
  Status take_leave_of_groups(wire::Leave& leave, CallOptions options);

  std::vector<Node> hosted_;
  std::string hosted_metrics_;
  WorkerActor::Findings findings_;
  SegmentPool pool_;
  Runtime runtime_;
  Loop& loop_;
  Monitor& monitor_;
  Mailbox actor_;
  std::shared_ptr<ControlCall> joining_;
  Rpc joined_;
  wire::Roster roster_;
  std::shared_ptr<const Communicator> world_;
  bool narrows_ = *settings().wire == "bf16";
  std::atomic<std::size_t> in_flight_bytes_ = 0;
  BarrierCounts barriers_;
  std::atomic<std::uint64_t> tasks_ = 0;
  std::once_flag warned_of_slots_;

  std::mutex closing_mutex_;  // Held for all of a close, so that a second waits for the first.
  std::mutex mutex_;
  bool closed_ = false;
  bool loop_stopped_ = false;
  std::uint64_t last_id_ = 0;
  RecycledMap<std::uint64_t, std::weak_ptr<Call>> calls_;

  Status unseen_failure_;
  Status unseen_save_failure_;
  Time saves_end_by_;
  RestartCounts generations_;
};

}  // namespace shardwire

#pragma once

#include "actors/runtime/node_status.hpp"
#include "actors/service/service_actor.hpp"
#include "actors/shard/loader.hpp"
#include "actors/shard/saver.hpp"
#include "actors/shard/sliced_step.hpp"
#include "storage/memory/memory_reserve.hpp"

namespace shardwire {

/// Where a shard stands in its job.
struct ShardOptions {
  Address scheduler;
  Address listen;
  Address advertise{};  ///< An empty host or port 0 means the bound one.
  std::optional<int> rank{};
  std::uint64_t server = 0;
  int index = 0;
};

/// Owns its part of every table, and answers workers' requests for those rows.
class ShardActor final : public Actor {
 public:
  /// Throws `Error` if it cannot listen.
  ShardActor(Context context, Runtime& runtime, const ShardOptions& place,
             std::shared_ptr<NodeStatus> report);

  using Actor::on;
  void on(Request& request) override;
  void on(Reply& reply) override;
  void on(PeerLost& lost) override;
  void on(LinkChanged& change) override { monitor_.note(change); }
  void on(EnterBarrier& entry) override;
  void on(Alarm& alarm) override;
  void on(ErrandDone& done) override;
  void on(Stop& stop) override;

 private:
  bool is_from_scheduler(const Request& request) const { return request.from.peer == scheduler_; }
  bool must_wait(const Request& request) const;
  void resume_parked() const;
  void serve_one_parked();
  void serve(const Request& request);

  void obey_scheduler(const Request& request);
  void fence(const wire::DeadWorker& worker);
  void create_table(const wire::TableEntry& entry);
  void drop_table(const ReturnAddress& from, std::uint64_t id);
  void continue_step();

  void answer_worker(const Request& request);
  void answer_ping(const ReturnAddress& from);
  void clear_table(const ReturnAddress& from, TableShard& table);
  void on_joined(const Reply& reply);
  wire::NodeSurvey survey() const;
  void refuse(const Request& request, const Status& cause);
  void end(const Status& outcome);

  std::shared_ptr<NodeStatus> report_;
  Monitor& monitor_;
  bool is_first_;
  Endpoint endpoint_;
  PeerId scheduler_ = 0;
  std::function<void()> ask_to_join_;
  std::uint64_t routing_epoch_ = 0;
  MemoryReserve reserve_;
  ShardState state_;
  BlockingExecutor executor_;
  Disposal disposal_;
  std::optional<SlicedStep> step_;
  Timer next_slice_;
  Saver saver_;
  Loader loader_;
  std::shared_ptr<wire::NodeSurvey> served_ =
      std::make_shared<wire::NodeSurvey>();  // By its services.
  HostedServices services_;
  /// Requests that must wait, and those behind them, by stream.
  std::map<std::uint64_t, std::deque<Request>> parked_;
  std::uint64_t last_resumed_stream_ = 0;
  std::vector<EnterBarrier> early_entries_;                        // Until it has joined.
  std::map<std::uint64_t, std::shared_ptr<NodeStatus>> barriers_;  // Its open entries, by number.
  std::uint64_t last_barrier_ = 0;
  std::optional<Status> verdict_;  // How the job ended.
};

}  // namespace shardwire

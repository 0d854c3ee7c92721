#pragma once

#include "actors/report.hpp"
#include "actors/runtime/runtime.hpp"
#include "actors/scheduler/catalog.hpp"
#include "actors/scheduler/roster.hpp"

namespace shardwire {

/// Gathers the job's nodes, gives them ranks, keeps the catalog, and ends the job when its last
/// worker has gone. It is on no call's path but those for barriers and the catalog.
class SchedulerActor final : public Actor {
 public:
  /// Spawns the barrier actor too. Throws `Error` if it cannot listen.
  SchedulerActor(Context context, Runtime& runtime, const Address& address, JobShape shape,
                 std::shared_ptr<Report> report);

  using Actor::on;
  void on(Request& request) override;
  void on(Reply& reply) override;
  void on(PeerLost& lost) override;
  void on(Alarm& alarm) override;
  void on(Stop& stop) override;

 private:
  enum class Phase : std::uint8_t { gathering, running, ending };

  struct Joiner {
    ReturnAddress from;
    Timer deadline;
  };

  void join_shard(const ReturnAddress& from, wire::JoinShard join);
  void join_worker(const ReturnAddress& from, const wire::JoinWorker& join);
  void admit_if_complete();
  void serve_worker(const Request& request);
  void worker_gone(PeerId peer, const Status& death);
  void server_gone(std::uint32_t rank, const Status& death);
  void note_departure(const std::string& node, const Status& death);
  void shut_down();
  void finish();

  JobShape shape_;
  std::shared_ptr<Report> report_;
  Endpoint endpoint_;
  Mailbox barrier_;
  Phase phase_ = Phase::gathering;
  Roster roster_;
  std::map<PeerId, Joiner> joiners_;  // Workers that wait for the roster to be complete.
  std::optional<Catalog> catalog_;    // Once running.
  Status lost_server_;
  Status outcome_;
  std::size_t open_shutdowns_ = 0;
};

}  // namespace shardwire

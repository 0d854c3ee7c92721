#pragma once

#include "actors/report.hpp"
#include "actors/runtime/runtime.hpp"
#include "actors/scheduler/catalog.hpp"
#include "actors/scheduler/directory.hpp"
#include "actors/scheduler/roster.hpp"

namespace shardwire {

/// Gathers the job's nodes, gives them ranks, keeps the catalog, declares nodes dead, and ends the
/// job when its last worker has gone. It is on no call's path but those for barriers and the
/// catalog.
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

  /// A worker that has asked to join, and has no answer yet.
  struct Joiner {
    ReturnAddress from;
    Timer alarm;
    /// Set while it has no rank, because the worker that it would replace may yet come back.
    std::optional<wire::JoinWorker> postponed{};
  };

  Status complete_offer(PeerId peer, wire::Addresses& offer);
  void join_shard(const ReturnAddress& from, wire::JoinShard join);
  void join_worker(const ReturnAddress& from, const wire::JoinWorker& join, bool may_postpone);
  Result<std::uint32_t> seat_worker(PeerId peer, wire::JoinWorker join);
  void admit_joiners();
  void serve_worker(const Request& request);
  void worker_gone(const PeerLost& gone, const wire::Leave& leave = {});
  void server_gone(std::uint32_t rank, const PeerLost& gone);
  void note_departure(const std::string& node, const PeerLost& gone);
  void end_if_deserted();
  void shut_down(const Status& cause);
  void finish_if_all_know();

  JobShape shape_;
  std::shared_ptr<Report> report_;
  Endpoint endpoint_;
  Mailbox barrier_;
  Phase phase_ = Phase::gathering;
  Roster roster_;
  Directory directory_;
  std::map<PeerId, Joiner> joiners_;
  std::optional<Catalog> catalog_;  // Once running.

  std::map<PeerId, std::uint64_t> incarnations_;      // Of the workers that were admitted.
  std::vector<std::pair<std::string, Status>> dead_;  // Until replaced. The first died first.
  std::set<std::uint32_t> vacant_ranks_;              // Of dead workers.
  Status lost_server_;
  std::size_t open_fences_ = 0;

  std::set<PeerId> leavers_;  // Workers that may not have heard yet that they have left.
  std::size_t open_shutdowns_ = 0;
  Status outcome_;
};

}  // namespace shardwire

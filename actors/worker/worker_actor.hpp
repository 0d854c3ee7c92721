#pragma once

#include "actors/call/call.hpp"
#include "actors/runtime/runtime.hpp"
#include "actors/worker/open_tables.hpp"
#include "actors/worker/worker_hosts.hpp"

namespace shardwire {

/// Sends each call's parts to the shards and the scheduler, and ends the call when their replies
/// are in.
class WorkerActor final : public Actor {
 public:
  /// What the actor tells the callers' side.
  struct Findings {
    std::optional<Mailbox> collectives;  ///< Spawned with it.
    /// By shard, and set before that one's first reply counts. Its size is fixed on joining.
    std::vector<std::atomic<Sharing>> sharing;
    OpenTables tables;
    CallTally calls;
    EventKinds wanted_events = 0;
  };

  /// Throws `Error`.
  WorkerActor(Context context, Runtime& runtime, const Address& scheduler, Findings& findings);

  using Actor::on;
  void on(Submit& submit) override;
  void on(Reply& reply) override;
  void on(Cancel& cancel) override;
  void on(Abandon& abandon) override;
  void on(Alarm& alarm) override;
  void on(Request& request) override;
  void on(PeerLost& lost) override;
  void on(LinkChosen& choice) override;
  void on(LinkChanged& change) override { monitor_.note(change); }
  void on(Stop& stop) override;

 private:
  struct Shard {
    PeerId peer;
    std::uint32_t server;
    std::uint64_t server_id;
    PeerId dead_peer;  // The last in this place to die.
  };

  struct Active {
    std::shared_ptr<Call> call;
    RecycledVector<std::optional<Ticket>> tickets{};  // Of the parts that are still open.
    std::size_t open_parts = 0;
    Status status{};
    bool may_have_applied = false;
    bool is_finishing = false;  // Its parts have all succeeded, and an alarm brings its next slice.
    Timer deadline{};           // Only while it is parked. After that its parts have their own.
  };

  Active* find(std::uint64_t id);
  /// The earlier call that it must wait for, if any.
  const Call* blocker_of(const Call& call) const;
  void start(Active& active);
  void send_late(PeerId peer, Outgoing&& request);
  void start_parked();
  void give_up(std::uint64_t id, const Status& cause);
  void finish(Active& active);
  void end(Active& active);
  void trim_heap();
  PeerId peer_for(const Part& part) const;
  Status enter_job(const wire::Roster& roster);
  Status connect_to_shards(const wire::Roster& roster);
  Frame survey() const;
  void forget_server(const wire::ServerDied& news);

  Monitor& monitor_;
  Endpoint endpoint_;
  PeerId scheduler_;
  WorkerHosts hosts_;
  std::shared_ptr<wire::NodeSurvey> served_ =
      std::make_shared<wire::NodeSurvey>();  // By its services.
  bool is_surveyed_ = false;
  std::vector<Shard> shards_;
  Findings& findings_;
  RecycledMap<std::uint64_t, Active> calls_;
  // Ids rise in the order of submission.
  RecycledSet<std::uint64_t> writes_;
  std::set<std::uint64_t> saves_;
  std::set<std::uint64_t> steps_;
  RecycledSet<std::uint64_t> synchronous_;
  std::set<std::uint64_t> parked_;             // Calls that wait for earlier ones.
  std::set<std::uint64_t> overtaken_by_none_;  // Those of them on asynchronous tables.
  std::map<std::uint64_t, Frame> retractions_;
  bool had_large_backlog_ = false;
  Time next_trim_ = Time::min();
  Status stopped_;
};

}  // namespace shardwire

#pragma once

#include "actors/actor/fan_out.hpp"
#include "actors/collective/collective_actor.hpp"
#include "actors/service/service_actor.hpp"
#include "actors/worker/shard_router.hpp"

namespace shardwire {

/// Sends each call's requests to the shards, the scheduler or other workers, and ends the call when
/// their replies are in. It holds a call back while an earlier call that it depends on is open.
class WorkerActor final : public Actor {
 public:
  using Handle = shardwire::Handle<Submit, Cancel, Request, PeerLost, LinkChanged>;

  /// State that the actor shares with the `Session`, and so with users' threads.
  struct Shared {
    CollectiveActor::Handle collectives;
    CurrentShards shards;
    OpenTables tables;
    CallTally calls;
    EventKinds wanted_events = 0;
    bool has_services = false;
  };

  /// Also spawns the collective actor and the worker's services. Throws `Error`.
  WorkerActor(const Context& context, Runtime& runtime, const Address& scheduler, Shared& shared);

  using Actor::on;
  void on(Submit& submit) override;
  void on(Cancel& cancel);
  void on(Request& request) override;
  void on(PeerLost& lost);
  void on(LinkChanged& change);
  void on(Stop& stop) override;

 private:
  struct OpenCall {
    std::shared_ptr<Call> call;
    RecycledVector<Ticket> tickets{};  // By part. Empty for a part that has its reply.
    std::size_t open_parts = 0;
    Status status{};
    bool may_have_applied = false;
    bool is_routed = false;  // Its parts go through the router.
    Alarm deadline{};  // Only while it is parked. Once it starts, its requests have their own.
  };

  OpenCall* find(std::uint64_t id);
  /// An earlier call that this one must wait for, or null.
  const Call* blocker_of(const Call& call) const;
  void start(OpenCall& open);
  Continuation continuation_of(std::uint64_t id, std::size_t part);
  void send_to_worker(int rank, std::uint64_t id, std::size_t part, Outgoing&& request);
  void on_reply(std::uint64_t id, std::size_t part, Reply& reply);
  void warn_of_values(const wire::Header& reply);
  void start_parked();
  void give_up(std::uint64_t id, const Status& cause);
  void finish(OpenCall& open);
  void end(OpenCall& open);
  void trim_heap();

  Status enter_job(const wire::Roster& roster);
  void adopt_roster(const Request& request);
  void adopt_primaries(const wire::Primaries& primaries);
  void ping_shards(const Request& request);
  void move_state(const Request& request);
  wire::Header metrics();

  Shared& shared_;
  Monitor& monitor_;
  Endpoint endpoint_{loop(), *settings().token, context().self};
  PeerId scheduler_;
  PeerConnections peers_{context(), endpoint_, scheduler_};
  HostedServices services_;
  ShardLinks links_{context(), endpoint_, shared_.shards};
  ShardRouter router_{context(), links_, shared_.tables,
                      [this](ShardRouter::PartId id, const Ticket& ticket) {
                        calls_.at(id.first).tickets[id.second] = ticket;
                      }};
  std::optional<wire::Roster> early_roster_;  // These two have overtaken the reply to our join.
  std::map<ShardId, wire::Primaries::Primary> early_primaries_;
  std::list<FanOut> pings_;
  bool reports_metrics_ = false;

  // All of these hold call ids, which rise in the order of submission.
  RecycledMap<std::uint64_t, OpenCall> calls_;
  RecycledSet<std::uint64_t> writes_;
  std::set<std::uint64_t> saves_;
  std::set<std::uint64_t> steps_;
  RecycledSet<std::uint64_t> synchronous_;
  std::set<std::uint64_t> parked_;  // Calls that wait for earlier ones.
  /// Parked reads and writes that use an asynchronous table. No later call may overtake them.
  std::set<std::uint64_t> parked_asynchronous_;
  std::map<std::uint64_t, wire::Header> cancellations_;  // Waiting to be sent.

  std::map<std::pair<std::string, bool>, Time> next_value_warning_;  // By table and kind.
  bool had_large_backlog_ = false;
  Time next_trim_ = Time::min();
  Status stopped_;
};

}  // namespace shardwire

#pragma once

#include <unordered_map>

#include "actors/collective/exchange.hpp"
#include "actors/collective/failed_ranks.hpp"
#include "actors/monitor/monitor.hpp"

namespace shardwire {

/// From the worker actor: start listening for other workers, because this one hosts services.
struct StartListening {};

/// Runs a worker's collectives. The collectives of one `Communicator` form a sequence: each member
/// numbers them in the order of its calls, and runs one at a time. A member that gives one up tells
/// all the others.
class CollectiveActor final : public Actor {
 public:
  using Handle = shardwire::Handle<Submit, Cancel, Request, PeerLost, LinkChanged, StartListening>;

  /// `peers` belongs to the worker actor, which runs on the same loop.
  CollectiveActor(const Context& context, PeerConnections& peers, Monitor& monitor);

  using Actor::on;
  void on(Submit& submit) override;
  void on(Cancel& cancel) { give_up(cancel.call, cancel.cause()); }
  void on(Request& request) override;
  void on(PeerLost& lost);
  void on(LinkChanged& change);
  void on(StartListening& message);
  void on(Stop& stop) override { stop_with(stop.cause); }
  void advance() override { peers_.expects_requests = !open_.empty(); }

 private:
  /// One collective. Our call creates it, or another member's piece if that comes first.
  struct Operation {
    std::shared_ptr<CollectiveCall> call;
    std::optional<Exchange> exchange;
    RecycledVector<Request> early;  // Pieces that came before it started here.
    Status failure;
  };
  struct Sequence {
    std::shared_ptr<const Communicator> members;  // Null until our first call.
    RestartCounts restart_counts;
    std::uint64_t called = 0;                          // The number of our last call.
    std::uint64_t finished = 0;                        // The number of the last that succeeded.
    RecycledMap<std::uint64_t, Operation> operations;  // By number.
  };
  /// What is kept of a sequence with no open collective. It is never dropped, because the members
  /// may create the same group again, and must then all continue from the same number.
  struct Counts {
    std::uint64_t called;
    std::uint64_t finished;
  };
  struct OpenCall {
    std::shared_ptr<CollectiveCall> call;
    Alarm deadline;
    Exchange::Name name{};  // Its number is 0 until the call has entered its sequence.
  };
  enum class Registration : std::uint8_t { none, pending, done };

  void announce();
  void on_announced(const Reply& reply);

  Sequence& sequence_for(std::uint64_t id);
  void note_partners(const Sequence& sequence);
  void enter(const std::shared_ptr<CollectiveCall>& call);
  void on_piece(Request& request);
  void on_acknowledged(std::uint64_t call, std::size_t chunk, std::uint32_t group_rank,
                       const Reply& reply);
  /// Starts and ends the sequence's collectives, as far as they can go now.
  void run_sequence(std::uint64_t id, Sequence& sequence);
  Status start(Operation& operation, Exchange::Name name);
  /// Ends a collective on this worker only. `abort` also tells the other members.
  void end(Sequence& sequence, std::uint64_t number, const Status& status);
  void abort(Sequence& sequence, Exchange::Name name, const Status& cause);
  void time_out(std::uint64_t call);
  void give_up(std::uint64_t call, const Status& cause);

  void on_unreachable(int rank, const Status& cause);
  void on_gone(int rank, const Status& cause);
  void fail_for_absence(Sequence& sequence, Exchange::Name name, const Status& cause);
  void leave(const std::shared_ptr<CollectiveCall>& call);
  void finish_leaving(const Status& status);
  void stop_with(const Status& cause);

  Monitor& monitor_;
  PeerConnections& peers_;
  CollectiveLinks links_{context(), peers_,
                         std::bind_front(&CollectiveActor::on_unreachable, this)};
  SegmentPool pool_;
  Registration registration_ = Registration::none;
  std::vector<std::shared_ptr<CollectiveCall>> unregistered_calls_;
  FailedRanks failed_ranks_;
  std::map<int, Alarm> suspects_;  // Workers whose link is lost, and of whom there is no news yet.

  std::map<std::uint64_t, Sequence> sequences_;
  std::unordered_map<std::uint64_t, Counts> idle_sequences_;
  std::size_t sequences_before_sweep_ = 0;
  std::set<int> partners_;  // The workers with which this one has finished a collective.
  RecycledMap<std::uint64_t, OpenCall> open_;  // By the call's id.

  std::shared_ptr<CollectiveCall> leaving_;
  FanOut last_pings_;
  Alarm leaving_deadline_;
  Status stopped_;
};

}  // namespace shardwire

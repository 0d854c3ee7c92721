#pragma once

#include <unordered_map>

#include "actors/collective/exchange.hpp"
#include "actors/collective/failed_ranks.hpp"
#include "actors/service/service_actor.hpp"

namespace shardwire {

/// Runs a worker's collectives. Those of one membership form a line: every member numbers them in
/// the order of its calls, and runs one after the other. Whoever gives one up tells all the others.
class CollectiveActor final : public Actor {
 public:
  /// `uplink` is the worker actor's, and leads to the scheduler.
  CollectiveActor(Context context, Runtime& runtime, Endpoint& uplink, PeerId scheduler,
                  const std::shared_ptr<wire::NodeSurvey>& served);

  using Actor::on;
  void on(Submit& submit) override;
  void on(Request& request) override;
  void on(Reply& reply) override;
  void on(Cancel& cancel) override;
  void on(Abandon& abandon) override;
  void on(Alarm& alarm) override;
  void on(LinkChosen& choice) override { peers_.on_linked(choice); }
  void on(LinkChanged& change) override { monitor_.note(change); }
  void on(PeerLost& lost) override;
  void on(WorkerJoined& joined) override;
  void on(Stop& stop) override;

 private:
  /// One collective, from the first that is heard of it: our call, or another member's piece.
  struct Turn {
    std::shared_ptr<CollectiveCall> call;
    std::optional<Exchange> exchange;
    RecycledVector<Request> early;
    Status failure;
  };

  struct Line {
    std::shared_ptr<const Communicator> members;  // Once we have called.
    RestartCounts generations;
    std::uint64_t called = 0;
    std::uint64_t finished = 0;  // The last that ended well.
    RecycledMap<std::uint64_t, Turn> turns;
  };

  /// All that is kept of a line with no collective open. It can never be dropped, since any member
  /// may make the same group again, and all must then go on from the same number.
  struct Counts {
    std::uint64_t called;
    std::uint64_t finished;
  };

  struct Open {
    std::shared_ptr<CollectiveCall> call;
    Timer deadline;
    Exchange::Name name{};  // Its number is 0 until it is in its line.
  };

  enum class Directory : std::uint8_t { unasked, asked, known };

  void enter(const std::shared_ptr<CollectiveCall>& call);
  Line& line_for(std::uint64_t id);
  void set_idle_lines_aside();
  void note_partners(const Line& line);
  void announce();
  void on_piece(Request& request);
  void run_line(std::uint64_t id, Line& line);
  Status start(Turn& turn, Exchange::Name name);
  void end(Line& line, std::uint64_t number, const Status& status);
  void give_up(std::uint64_t call, const Status& cause);
  void abort(Line& line, Exchange::Name name, const Status& cause);
  void fail_for_absence(Line& line, Exchange::Name name, const Status& cause);
  void on_directory(const Reply& reply);
  void on_gone(int rank, const Status& cause);
  void say_farewell(const std::shared_ptr<CollectiveCall>& call);
  void end_farewell(const Status& status);

  Monitor& monitor_;
  Endpoint& uplink_;
  PeerId scheduler_;
  PeerConnections peers_;
  HostedServices services_;  // The worker's, since they are reached on the same listener.
  SegmentPool pool_;
  Directory directory_ = Directory::unasked;
  std::vector<std::shared_ptr<CollectiveCall>> before_directory_;
  FailedRanks failed_ranks_;
  std::map<int, std::pair<Timer, Status>> suspects_;  // Their links are lost, with no news yet.

  std::map<std::uint64_t, Line> lines_;
  std::unordered_map<std::uint64_t, Counts> idle_lines_;
  std::size_t lines_before_sweep_ = 0;
  std::set<int> partners_;                 // The members of lines that have finished a collective.
  RecycledMap<std::uint64_t, Open> open_;  // By the call's id.
  std::shared_ptr<CollectiveCall> farewell_;
  Timer farewell_deadline_;
  std::multiset<std::uint32_t> open_farewells_;  // By rank.
  Status stopped_;
};

}  // namespace shardwire

#include "actors/collective/collective_actor.hpp"

#include <set>

#include "actors/protocol/streams.hpp"
#include "actors/scheduler/cluster_membership.hpp"

namespace shardwire {
namespace {

constexpr std::size_t scratch_bytes = std::size_t{16} << 20U;
constexpr std::size_t lines_between_sweeps = 128;
constexpr std::uint64_t announce_tag = -2;
// Alarms are named by a call's id, or by this and a rank.
constexpr std::uint64_t suspect_flag = std::uint64_t{1} << 63U;

/// Memory that runs out fails one collective, not the actor.
Status guarded(const auto& action) try { return action(); } catch (const std::bad_alloc& error) {
  return failure_from(error);
}

}  // namespace

CollectiveActor::CollectiveActor(Context context, Runtime& runtime, Endpoint& uplink,
                                 PeerId scheduler, const std::shared_ptr<wire::NodeSurvey>& served)
    : Actor(std::move(context)),
      monitor_(runtime.monitor(Role::worker, loop())),
      uplink_(uplink),
      scheduler_(scheduler),
      peers_(this->context(), uplink, scheduler),
      services_(runtime, loop(), peers_.endpoint(), Role::worker, served),
      pool_(scratch_bytes) {}

void CollectiveActor::on(Submit& submit) {
  auto call = std::static_pointer_cast<CollectiveCall>(std::move(submit.call));
  if (!call->members) return say_farewell(call);
  if (!stopped_.ok()) return call->end(stopped_);
  if (open_.empty()) peers_.swap_links();
  const std::uint64_t id = call->id();
  open_.try_emplace(open_.end(), id)->second.call = call;
  if (directory_ == Directory::known || call->members->size() == 1) {
    enter(call);
  } else {
    before_directory_.push_back(call);
    if (!call->objection.ok()) give_up(id, call->objection);
    announce();
  }
  // Last, since the other members are waiting for our pieces.
  if (const auto open = open_.find(id); open != open_.end()) {
    open->second.deadline = alarm_at(call->deadline(), id);
  }
}

void CollectiveActor::on(WorkerJoined& joined) try {
  for (const std::uint64_t incarnation : joined.fenced) peers_.endpoint().fence(incarnation);
  if (!services_.empty()) announce();
} catch (const Error& error) {
  log().error("this worker's services cannot be reached: {}", error.what());
  throw;
}

void CollectiveActor::announce() {
  if (directory_ != Directory::unasked) return;
  directory_ = Directory::asked;
  peers_.announce({announce_tag});
  // Another member may be sending on a link that we dialed, and only we can dial it again.
  peers_.endpoint().redial_stalled_links(uplink_.describe(scheduler_).silence_limit,
                                         [this] { return !open_.empty(); });
}

CollectiveActor::Line& CollectiveActor::line_for(std::uint64_t id) {
  if (const auto found = lines_.find(id); found != lines_.end()) return found->second;
  if (lines_.size() >= lines_before_sweep_) set_idle_lines_aside();
  Line& line = lines_[id];
  if (const auto idle = idle_lines_.extract(id)) {
    line.called = idle.mapped().called;
    line.finished = idle.mapped().finished;
  }
  return line;
}

void CollectiveActor::set_idle_lines_aside() {
  std::erase_if(lines_, [this](const auto& entry) {
    const auto& [id, line] = entry;
    if (!line.turns.empty()) return false;
    idle_lines_[id] = {line.called, line.finished};
    note_partners(line);
    return true;
  });
  lines_before_sweep_ = lines_.size() + lines_between_sweeps;
}

void CollectiveActor::note_partners(const Line& line) {
  if (line.members && line.finished != 0)
    partners_.insert(line.members->ranks.begin(), line.members->ranks.end());
}

// Even a call that has been given up takes its number, and tells the others.
void CollectiveActor::enter(const std::shared_ptr<CollectiveCall>& call) {
  const std::uint64_t id = call->generations.line_of(*call->members);
  Line& line = line_for(id);
  if (!line.members) {
    line.members = call->members;
    line.generations = call->generations;
  }
  const Exchange::Name name{id, ++line.called};
  Turn& turn = line.turns[name.number];
  if (const auto open = open_.find(call->id()); open != open_.end()) {
    open->second.name = name;
    turn.call = call;
  }
  const Status absence = failed_ranks_.check(*line.members, line.generations, id, name.number);
  if (!call->objection.ok()) {
    abort(line, name, call->objection);
  } else if (!turn.failure.ok()) {
    end(line, name.number, Status(turn.failure));
  } else if (!absence.ok()) {
    fail_for_absence(line, name, absence);
  }
  run_line(id, line);
}

void CollectiveActor::on(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_piece()) return on_piece(request);
  if (header.has_service_call())
    return peers_.endpoint().reply(request.from, HostedServices::no_such_service());
  if (header.has_fence_worker())
    return peers_.endpoint().fence(header.fence_worker().incarnation());
  if (header.stream() != directory_stream) return peers_.acknowledge(request);  // A farewell.
  const wire::WorkerNews& news = header.worker_news();
  const auto rank = static_cast<int>(news.rank());
  failed_ranks_.learn(news);
  suspects_.erase(rank);
  if (news.has_cause()) on_gone(rank, from_wire(news.cause()));
}

void CollectiveActor::on_piece(Request& request) {
  const wire::Piece& piece = request.frame.header.piece();
  const Exchange::Name name{piece.line(), piece.number()};
  Line& line = line_for(name.line);
  if (!stopped_.ok() || (name.number <= line.called && !line.turns.contains(name.number))) {
    return peers_.acknowledge(request);
  }
  Turn& turn = line.turns[name.number];
  if (piece.has_abort()) {
    if (turn.failure.ok()) turn.failure = from_wire(piece.abort());
    if (turn.failure.code() == Code::timed_out &&
        turn.exchange) {  // Each sees only its part of a tree.
      const std::string blame = turn.exchange->blame();
      if (!turn.failure.message().ends_with(blame))
        turn.failure =
            failure(Code::timed_out, "{}; as seen here, {}", turn.failure.message(), blame);
    }
    for (const Request& early : std::exchange(turn.early, {})) peers_.acknowledge(early);
    if (turn.call) end(line, name.number, Status(turn.failure));
  } else if (!turn.failure.ok()) {
    peers_.acknowledge(request);
  } else if (!turn.exchange) {
    turn.early.push_back(std::move(request));
  } else if (const Status status = guarded([&] { return turn.exchange->take(request); });
             !status.ok()) {
    abort(line, name, status);
  }
  run_line(name.line, line);
}

void CollectiveActor::on(Reply& reply) {
  if (reply.tag.call == announce_tag) return on_directory(reply);
  if (reply.tag.call == PeerConnections::lookup_tag) {
    if (const Status status = peers_.on_found(reply); !status.ok()) {
      const auto rank = static_cast<int>(reply.tag.part);
      failed_ranks_.lose(rank, status);
      on_gone(rank, status);
    }
    return;
  }
  if (farewell_ && reply.tag.call == farewell_->id()) {
    open_farewells_.extract(static_cast<std::uint32_t>(reply.tag.part));
    if (open_farewells_.empty()) end_farewell({});
    return;
  }
  // A failure means that its peer is gone, and the news of that will say what follows.
  const auto open = open_.find(reply.tag.call);
  if (open == open_.end() || !reply.status.ok()) return;
  const Exchange::Name name = open->second.name;
  Line& line = lines_.at(name.line);
  Exchange& exchange = *line.turns.at(name.number).exchange;
  const Status status = guarded([&] { return exchange.on_answer(reply.tag.part), Status(); });
  if (!status.ok()) abort(line, name, status);
  run_line(name.line, line);
}

void CollectiveActor::on(Cancel& cancel) {
  give_up(cancel.call, {Code::cancelled, "the call was cancelled"});
}

void CollectiveActor::on(Abandon& abandon) {
  give_up(abandon.call, {Code::cancelled, "the call's Rpc was destroyed"});
}

void CollectiveActor::on(Alarm& alarm) {
  if ((alarm.id & suspect_flag) != 0) {
    const auto suspect = suspects_.extract(static_cast<int>(alarm.id & ~suspect_flag));
    if (!suspect) return;
    failed_ranks_.lose(suspect.key(), suspect.mapped().second);
    return on_gone(suspect.key(), suspect.mapped().second);
  }
  if (farewell_ && alarm.id == farewell_->id()) {
    const std::set slow(open_farewells_.begin(), open_farewells_.end());
    return end_farewell(failure(Code::timed_out, "our last pieces did not reach {} in time",
                                list_ranks("worker", {slow.begin(), slow.end()})));
  }
  const auto open = open_.find(alarm.id);
  if (open == open_.end()) return;
  const auto [line, number] = open->second.name;
  std::string why = "the scheduler did not answer in time";
  if (number != 0) {
    why = lines_.at(line).turns.begin()->second.exchange->blame();
  }
  give_up(alarm.id, {Code::timed_out, why});
}

// A worker that has finished and left closes its links too. Only the scheduler's news tells.
void CollectiveActor::on(PeerLost& lost) {
  const std::optional<int> rank = peers_.rank_of(lost.peer);
  if (!rank) return;
  suspects_[*rank] = {alarm_at(loop().now() + (2 * reconnect_time), suspect_flag | *rank),
                      lost.cause};
}

void CollectiveActor::on(Stop& stop) {
  if (stopped_.ok() && directory_ != Directory::unasked && stop.cause.code() != Code::closed) {
    Outgoing post;  // Or the others would wait for this worker until it leaves.
    post.frame.header.set_stream(directory_stream);
    post.frame.header.set_is_post(true);
    *post.frame.header.mutable_worker_news()->mutable_cause() = to_wire(stop.cause);
    uplink_.request(scheduler_, std::move(post));
  }
  if (stopped_.ok()) stopped_ = stop.cause;
  peers_.close(stopped_);
  before_directory_.clear();
  lines_.clear();
  idle_lines_.clear();
  partners_.clear();
  for (const auto& [id, open] : std::exchange(open_, {})) open.call->end(stopped_);
  if (farewell_) end_farewell({});
}

void CollectiveActor::run_line(std::uint64_t id, Line& line) {
  while (!line.turns.empty() && line.turns.begin()->first <= line.called) {
    auto& [number, turn] = *line.turns.begin();
    if (const Status status = turn.exchange ? Status() : start(turn, {id, number}); !status.ok()) {
      abort(line, {id, number}, status);
    } else if (turn.exchange->done()) {
      line.finished = number;
      end(line, number, {});
    } else {
      return;
    }
  }
}

Status CollectiveActor::start(Turn& turn, Exchange::Name name) {
  return guarded([&] {
    turn.exchange.emplace(*turn.call, name, peers_, pool_).start();
    Status first;
    for (Request& request : std::exchange(turn.early, {})) {
      if (Status status = turn.exchange->take(request); first.ok()) first = std::move(status);
    }
    return first;
  });
}

void CollectiveActor::end(Line& line, std::uint64_t number, const Status& status) {
  const auto turn = line.turns.find(number);
  const std::shared_ptr<CollectiveCall> call = std::move(turn->second.call);
  for (const Request& early : turn->second.early) peers_.acknowledge(early);
  line.turns.erase(turn);
  if (!call) return;
  open_.erase(call->id());
  call->end(status);
}

void CollectiveActor::give_up(std::uint64_t call, const Status& cause) {
  const auto open = open_.find(call);
  if (open == open_.end()) return;
  const Exchange::Name name = open->second.name;
  if (name.number == 0) {
    const auto waiting = std::move(open_.extract(open).mapped().call);
    waiting->objection = cause;
    return waiting->end(cause);
  }
  Line& line = lines_.at(name.line);
  abort(line, name, cause);
  run_line(name.line, line);
}

void CollectiveActor::abort(Line& line, Exchange::Name name, const Status& cause) {
  const Communicator& members = *line.members;
  const int own_rank = members.ranks[members.place];
  Outgoing notice;
  notice.frame.header.set_stream(post_stream);
  notice.frame.header.set_is_post(true);
  wire::Piece& piece = *notice.frame.header.mutable_piece();
  piece.set_line(name.line);
  piece.set_number(name.number);
  *piece.mutable_abort() = to_wire(cause.code() == Code::conflict
                                       ? cause
                                       : within(fmt::format("worker {} gave up", own_rank), cause));
  for (const int rank : members.ranks) {
    if (rank != own_rank && !failed_ranks_.is_gone(rank)) peers_.send(rank, Outgoing(notice));
  }
  end(line, name.number, cause);
}

void CollectiveActor::on_directory(const Reply& reply) {
  if (!reply.status.ok()) {
    Stop stop{reply.status};
    return on(stop);
  }
  for (const wire::WorkerNews& news : reply.frame.header.directory().news())
    failed_ranks_.learn(news);
  directory_ = Directory::known;
  for (const auto& call : std::exchange(before_directory_, {})) enter(call);
}

// It may be only this worker that cannot reach the member.
void CollectiveActor::fail_for_absence(Line& line, Exchange::Name name, const Status& cause) {
  failed_ranks_.are_common_knowledge() ? end(line, name.number, cause) : abort(line, name, cause);
}
void CollectiveActor::on_gone(int rank, const Status& cause) {
  for (auto& [id, line] : lines_) {
    if (!line.members) continue;
    const std::vector<int>& ranks = line.members->ranks;
    const auto place = static_cast<std::uint32_t>(std::ranges::find(ranks, rank) - ranks.begin());
    if (place == ranks.size()) continue;
    for (auto next = line.turns.begin(); next != line.turns.end() && next->first <= line.called;) {
      auto& [number, turn] = *next++;
      if (const Status status = failed_ranks_.check(*line.members, line.generations, id, number);
          status.ok()) {
        if (turn.exchange) turn.exchange->excuse(place);
      } else {
        fail_for_absence(line, {id, number}, status);
      }
    }
    run_line(id, line);
  }
  peers_.drop(rank, cause);
}

// A post may still be on its way when its collective has ended here. A request behind it tells.
void CollectiveActor::say_farewell(const std::shared_ptr<CollectiveCall>& call) {
  const Status closed(Code::closed, "the worker has left its job");
  while (!open_.empty()) give_up(open_.rbegin()->first, closed);
  call->progress = std::make_unique<wire::Leave>();
  const auto report = [&](std::uint64_t id, std::uint64_t finished) {
    if (finished == 0) return;
    wire::Leave::Line& entry = *call->progress->add_lines();
    entry.set_id(id);
    entry.set_finished(finished);
  };
  for (const auto& [id, counts] : idle_lines_) report(id, counts.finished);
  for (const auto& [id, line] : lines_) {
    report(id, line.finished);
    note_partners(line);
  }
  if (stopped_.ok()) stopped_ = closed;
  farewell_ = call;
  for (const int rank : partners_) {
    const std::size_t replies = peers_.flush(rank, {call->id(), static_cast<std::size_t>(rank)});
    for (std::size_t i = 0; i < replies; ++i) open_farewells_.insert(rank);
  }
  if (open_farewells_.empty()) return end_farewell({});
  farewell_deadline_ =
      alarm_at(std::min(call->deadline(), after(loop().now(), *settings().dead_after)), call->id());
}

void CollectiveActor::end_farewell(const Status& status) {
  farewell_deadline_ = {};
  std::exchange(farewell_, nullptr)->end(status);
}

}  // namespace shardwire

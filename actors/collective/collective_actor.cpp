#include "actors/collective/collective_actor.hpp"

#include "actors/actor/addresses.hpp"
#include "actors/protocol/job_shape.hpp"
#include "actors/service/service_actor.hpp"

namespace shardwire {
namespace {

constexpr std::size_t scratch_bytes = std::size_t{16} << 20U;
constexpr std::size_t sequences_between_sweeps = 128;

/// Running out of memory fails one collective, not the whole actor.
Status guarded(const auto& action) try { return action(); } catch (const std::bad_alloc& error) {
  return failure_from(error);
}

}  // namespace

CollectiveActor::CollectiveActor(const Context& context, PeerConnections& peers, Monitor& monitor)
    : Actor(context), monitor_(monitor), peers_(peers), pool_(scratch_bytes) {}

void CollectiveActor::on(Submit& submit) {
  auto call = std::static_pointer_cast<CollectiveCall>(std::move(submit.call));
  if (!call->members) return leave(call);
  if (!stopped_.ok()) return call->end(stopped_);
  if (open_.empty()) links_.swap_links();
  const std::uint64_t id = call->id();
  open_.try_emplace(open_.end(), id)->second.call = call;
  if (registration_ == Registration::done || call->members->size() == 1) {
    enter(call);
  } else {
    unregistered_calls_.push_back(call);
    if (!call->early_failure.ok()) give_up(id, call->early_failure);
    announce();
  }
  // The alarm is set last, because the other members are waiting for our pieces.
  if (const auto open = open_.find(id); open != open_.end())
    open->second.deadline = context().at(call->deadline(), [this, id] { time_out(id); });
}

void CollectiveActor::on(StartListening& /*message*/) try {
  announce();
} catch (const Error& error) {
  log().error("this worker's services cannot be reached: {}", error.what());
  throw;
}

void CollectiveActor::announce() {
  if (registration_ != Registration::none) return;
  registration_ = Registration::pending;
  peers_.announce(context().then([this](const Reply& reply) { on_announced(reply); }));
}

void CollectiveActor::on_announced(const Reply& reply) {
  if (!reply.status.ok()) return stop_with(reply.status);
  for (const wire::WorkerNews& news : reply.frame.header.directory().news())
    failed_ranks_.learn(news);
  registration_ = Registration::done;
  for (const auto& call : std::exchange(unregistered_calls_, {})) enter(call);
}

CollectiveActor::Sequence& CollectiveActor::sequence_for(std::uint64_t id) {
  if (const auto found = sequences_.find(id); found != sequences_.end()) return found->second;
  if (sequences_.size() >= sequences_before_sweep_) {
    std::erase_if(sequences_, [this](const auto& entry) {
      const auto& [idle_id, sequence] = entry;
      if (!sequence.operations.empty()) return false;
      idle_sequences_[idle_id] = {sequence.called, sequence.finished};
      note_partners(sequence);
      return true;
    });
    sequences_before_sweep_ = sequences_.size() + sequences_between_sweeps;
  }
  Sequence& sequence = sequences_[id];
  if (const auto idle = idle_sequences_.extract(id)) {
    sequence.called = idle.mapped().called;
    sequence.finished = idle.mapped().finished;
  }
  return sequence;
}

void CollectiveActor::note_partners(const Sequence& sequence) {
  if (sequence.members && sequence.finished != 0)
    partners_.insert(sequence.members->ranks.begin(), sequence.members->ranks.end());
}

// A call that has already failed still takes its number, so that all members keep counting alike.
void CollectiveActor::enter(const std::shared_ptr<CollectiveCall>& call) {
  const std::uint64_t id = call->restart_counts.sequence_of(*call->members);
  Sequence& sequence = sequence_for(id);
  if (!sequence.members) {
    sequence.members = call->members;
    sequence.restart_counts = call->restart_counts;
  }
  const Exchange::Name name{id, ++sequence.called};
  Operation& operation = sequence.operations[name.number];
  if (const auto open = open_.find(call->id()); open != open_.end()) {
    open->second.name = name;
    operation.call = call;
  }
  const Status absence =
      failed_ranks_.check(*sequence.members, sequence.restart_counts, id, name.number);
  if (!call->early_failure.ok()) {
    abort(sequence, name, call->early_failure);
  } else if (!operation.failure.ok()) {
    end(sequence, name.number, Status(operation.failure));
  } else if (!absence.ok()) {
    fail_for_absence(sequence, name, absence);
  }
  run_sequence(id, sequence);
}

void CollectiveActor::on(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_piece()) return on_piece(request);
  if (header.has_service_call())
    return peers_.endpoint().reply(request.from, HostedServices::no_such_service());
  if (header.has_fence_worker())
    return peers_.endpoint().fence(header.fence_worker().incarnation());
  if (header.stream() != registry_stream) return links_.acknowledge(request);  // A ping.
  const wire::WorkerNews& news = header.worker_news();
  const auto rank = static_cast<int>(news.rank());
  failed_ranks_.learn(news);
  suspects_.erase(rank);
  if (news.has_cause()) on_gone(rank, from_wire(news.cause()));
}

void CollectiveActor::on_piece(Request& request) {
  const wire::Piece& piece = request.frame.header.piece();
  const Exchange::Name name{piece.line(), piece.number()};
  Sequence& sequence = sequence_for(name.sequence);
  if (!stopped_.ok() ||
      (name.number <= sequence.called && !sequence.operations.contains(name.number))) {
    return links_.acknowledge(request);
  }
  Operation& operation = sequence.operations[name.number];
  if (piece.has_abort()) {
    if (operation.failure.ok()) operation.failure = from_wire(piece.abort());
    // In a tree each member sees only its neighbours, so add whom this worker waits for.
    if (operation.failure.code() == Code::timed_out && operation.exchange) {
      const std::string wait = operation.exchange->describe_wait();
      if (!operation.failure.message().ends_with(wait))
        operation.failure =
            failure(Code::timed_out, "{}; as seen here, {}", operation.failure.message(), wait);
    }
    for (const Request& early : std::exchange(operation.early, {})) links_.acknowledge(early);
    if (operation.call) end(sequence, name.number, Status(operation.failure));
  } else if (!operation.failure.ok()) {
    links_.acknowledge(request);
  } else if (!operation.exchange) {
    operation.early.push_back(std::move(request));
  } else if (const Status status = guarded([&] { return operation.exchange->take(request); });
             !status.ok()) {
    abort(sequence, name, status);
  }
  run_sequence(name.sequence, sequence);
}

// A failure means that the peer has gone. The scheduler's news of that decides what follows.
void CollectiveActor::on_acknowledged(std::uint64_t call, std::size_t chunk,
                                      std::uint32_t group_rank, const Reply& reply) {
  const auto open = open_.find(call);
  if (open == open_.end() || !reply.status.ok()) return;
  const Exchange::Name name = open->second.name;
  Sequence& sequence = sequences_.at(name.sequence);
  Exchange& exchange = *sequence.operations.at(name.number).exchange;
  const Status status =
      guarded([&] { return exchange.on_acknowledged(chunk, group_rank), Status(); });
  if (!status.ok()) abort(sequence, name, status);
  run_sequence(name.sequence, sequence);
}

// A worker that has finished and left closes its links too, so wait a little for the scheduler's
// news before treating this as a failure.
void CollectiveActor::on(PeerLost& lost) {
  peers_.on_lost(lost.peer);
  const std::optional<int> rank = links_.rank_of(lost.peer);
  if (!rank) return;
  suspects_[*rank] =
      context().at(loop().now() + (2 * reconnect_time),
                   std::bind_front(&CollectiveActor::on_unreachable, this, *rank, lost.cause));
}

void CollectiveActor::on(LinkChanged& change) {
  monitor_.note(change);
  if (!change.new_route) return;
  log_route(change, log());
  links_.on_link_up(change.peer);
}

void CollectiveActor::stop_with(const Status& cause) {
  if (stopped_.ok() && registration_ != Registration::none && cause.code() != Code::closed)
    peers_.report_failure(cause);
  if (stopped_.ok()) stopped_ = cause;
  unregistered_calls_.clear();
  sequences_.clear();
  idle_sequences_.clear();
  partners_.clear();
  for (const auto& [id, open] : std::exchange(open_, {})) open.call->end(stopped_);
  if (leaving_) finish_leaving({});
}

void CollectiveActor::run_sequence(std::uint64_t id, Sequence& sequence) {
  while (!sequence.operations.empty() && sequence.operations.begin()->first <= sequence.called) {
    auto& [number, operation] = *sequence.operations.begin();
    if (const Status status = operation.exchange ? Status() : start(operation, {id, number});
        !status.ok()) {
      abort(sequence, {id, number}, status);
    } else if (operation.exchange->done()) {
      sequence.finished = number;
      end(sequence, number, {});
    } else {
      return;
    }
  }
}

Status CollectiveActor::start(Operation& operation, Exchange::Name name) {
  return guarded([&] {
    const auto await_ack = [this, call = operation.call->id()](std::size_t chunk,
                                                               std::uint32_t group_rank) {
      return context().then(
          std::bind_front(&CollectiveActor::on_acknowledged, this, call, chunk, group_rank));
    };
    if (operation.call->owner().timeline() != nullptr)
      operation.call->phases = std::make_unique<Timeline::Phases>(Timeline::Phases{loop().now()});
    operation.exchange.emplace(*operation.call, name, links_, pool_, await_ack).start();
    Status first;
    for (Request& request : std::exchange(operation.early, {})) {
      if (Status status = operation.exchange->take(request); first.ok()) first = std::move(status);
    }
    return first;
  });
}

void CollectiveActor::end(Sequence& sequence, std::uint64_t number, const Status& status) {
  const auto operation = sequence.operations.find(number);
  const std::shared_ptr<CollectiveCall> call = std::move(operation->second.call);
  for (const Request& early : operation->second.early) links_.acknowledge(early);
  sequence.operations.erase(operation);
  if (!call) return;
  open_.erase(call->id());
  call->end(status);
}

void CollectiveActor::time_out(std::uint64_t call) {
  const auto [sequence, number] = open_.at(call).name;
  give_up(
      call,
      {Code::timed_out,
       number == 0 ? "the scheduler did not answer in time"
                   : sequences_.at(sequence).operations.begin()->second.exchange->describe_wait()});
}

void CollectiveActor::give_up(std::uint64_t call, const Status& cause) {
  const auto open = open_.find(call);
  if (open == open_.end()) return;
  const Exchange::Name name = open->second.name;
  if (name.number == 0) {
    const auto waiting = std::move(open_.extract(open).mapped().call);
    waiting->early_failure = cause;
    return waiting->end(cause);
  }
  Sequence& sequence = sequences_.at(name.sequence);
  abort(sequence, name, cause);
  run_sequence(name.sequence, sequence);
}

void CollectiveActor::abort(Sequence& sequence, Exchange::Name name, const Status& cause) {
  const Communicator& members = *sequence.members;
  const int own_rank = members.ranks[members.group_rank];
  Outgoing notice;
  notice.frame.header.set_stream(post_stream);
  notice.frame.header.set_is_post(true);
  wire::Piece& piece = *notice.frame.header.mutable_piece();
  piece.set_line(name.sequence);
  piece.set_number(name.number);
  *piece.mutable_abort() = to_wire(cause.code() == Code::conflict
                                       ? cause
                                       : within(fmt::format("worker {} gave up", own_rank), cause));
  for (const int rank : members.ranks) {
    if (rank != own_rank && !failed_ranks_.is_gone(rank)) links_.send(rank, Outgoing(notice));
  }
  end(sequence, name.number, cause);
}

void CollectiveActor::on_unreachable(int rank, const Status& cause) {
  failed_ranks_.lose(rank, cause);
  on_gone(rank, cause);
}

// If only this worker knows that the member is unreachable, it must tell the others.
void CollectiveActor::fail_for_absence(Sequence& sequence, Exchange::Name name,
                                       const Status& cause) {
  failed_ranks_.are_common_knowledge() ? end(sequence, name.number, cause)
                                       : abort(sequence, name, cause);
}
void CollectiveActor::on_gone(int rank, const Status& cause) {
  for (auto& [id, sequence] : sequences_) {
    if (!sequence.members) continue;
    const std::vector<int>& ranks = sequence.members->ranks;
    const auto group_rank =
        static_cast<std::uint32_t>(std::ranges::find(ranks, rank) - ranks.begin());
    if (group_rank == ranks.size()) continue;
    for (auto next = sequence.operations.begin();
         next != sequence.operations.end() && next->first <= sequence.called;) {
      auto& [number, operation] = *next++;
      if (const Status status =
              failed_ranks_.check(*sequence.members, sequence.restart_counts, id, number);
          status.ok()) {
        if (operation.exchange) operation.exchange->on_member_finished(group_rank);
      } else {
        fail_for_absence(sequence, {id, number}, status);
      }
    }
    run_sequence(id, sequence);
  }
  links_.drop(rank, cause);
  last_pings_.give_up_on(rank);
}

// Our posts may still be on their way when their collective has ended here. So before the worker
// leaves, it pings each partner and waits for the replies.
void CollectiveActor::leave(const std::shared_ptr<CollectiveCall>& call) {
  const Status closed(Code::closed, "the worker has left its job");
  while (!open_.empty()) give_up(open_.rbegin()->first, closed);
  call->progress = std::make_unique<wire::Leave>();
  const auto report = [&](std::uint64_t id, std::uint64_t finished) {
    if (finished == 0) return;
    wire::Leave::Line& entry = *call->progress->add_lines();
    entry.set_id(id);
    entry.set_finished(finished);
  };
  for (const auto& [id, counts] : idle_sequences_) report(id, counts.finished);
  for (const auto& [id, sequence] : sequences_) {
    report(id, sequence.finished);
    note_partners(sequence);
  }
  if (stopped_.ok()) stopped_ = closed;
  leaving_ = call;
  last_pings_ = FanOut(context(), [this](FanOut::Answers&) { finish_leaving({}); });
  for (const int rank : partners_) links_.flush(rank, last_pings_);
  leaving_deadline_ =
      context().at(std::min(call->deadline(), after(loop().now(), *settings().dead_after)), [this] {
        std::set<NodeId> slow;
        for (const std::uint64_t rank : last_pings_.awaited())
          slow.insert(worker_id(static_cast<std::uint32_t>(rank)));
        finish_leaving(slow.empty()
                           ? Status()
                           : failure(Code::timed_out, "our last pieces did not reach {} in time",
                                     list_nodes({slow.begin(), slow.end()})));
      });
}

void CollectiveActor::finish_leaving(const Status& status) {
  last_pings_ = {};
  leaving_deadline_ = {};
  std::exchange(leaving_, nullptr)->end(status);
}

}  // namespace shardwire

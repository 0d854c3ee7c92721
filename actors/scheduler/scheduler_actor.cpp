#include "actors/scheduler/scheduler_actor.hpp"

#include "actors/listen.hpp"
#include "actors/scheduler/barrier_actor.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

using Body = wire::Header::BodyCase;

constexpr Duration shutdown_time = std::chrono::seconds(3);
constexpr std::uint64_t shutdown_tag = 0;   // The catalog's tags start at 1.
constexpr std::uint64_t catalog_alarm = 0;  // The others are named by a peer.

Status too_late() { return {Code::refused, "the job has started without this node"}; }

}  // namespace

SchedulerActor::SchedulerActor(Context context, Runtime& runtime, const Address& address,
                               JobShape shape, std::shared_ptr<Report> report)
    : Actor(std::move(context)),
      shape_(shape),
      report_(std::move(report)),
      endpoint_(loop(), *settings().token, self()),
      barrier_(runtime.spawn<BarrierActor>(loop(), endpoint_, shape.workers)),
      roster_(shape) {
  endpoint_.route(barrier_stream, barrier_);
  report_->address = listen(endpoint_, address, settings());
}

void SchedulerActor::on(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_join_shard()) return join_shard(request.from, header.join_shard());
  if (header.has_join_worker()) return join_worker(request.from, header.join_worker());
  if (phase_ == Phase::running && roster_.worker_rank(request.from.peer)) {
    return serve_worker(request);
  }
  endpoint_.reply(request.from, Status(Code::refused, "this node is not in a running job"));
}

void SchedulerActor::on(Reply& reply) {
  if (reply.tag.call != shutdown_tag) return catalog_->on(reply);
  if (--open_shutdowns_ == 0) finish();
}

void SchedulerActor::on(PeerLost& lost) {
  if (phase_ == Phase::ending) return;
  if (const auto rank = roster_.server_rank(lost.peer)) return server_gone(*rank, lost.cause);
  if (roster_.worker_rank(lost.peer)) worker_gone(lost.peer, lost.cause);
}

void SchedulerActor::on(Alarm& alarm) {
  if (alarm.id == catalog_alarm) return catalog_->expire(loop().now());
  // A worker has waited as long as it can for the rest of the job.
  const auto joiner = joiners_.extract(alarm.id);
  if (!joiner) return;
  endpoint_.reply(joiner.mapped().from,
                  failure(Code::timed_out, "{} did not join in time", roster_.missing()));
  roster_.remove_worker(alarm.id);
}

void SchedulerActor::on(Stop& stop) {
  if (outcome_.ok()) outcome_ = stop.cause;
  if (phase_ != Phase::ending) shut_down();
}

void SchedulerActor::join_shard(const ReturnAddress& from, wire::JoinShard join) {
  auto address = parse_address(join.address());
  if (!address.ok()) return endpoint_.reply(from, address.status());
  if (address.value().is_wildcard()) {  // Workers can reach it where the scheduler can.
    address.value().host = endpoint_.remote_host(from.peer);
    join.set_address(to_string(address.value()));
  }
  const auto rank = phase_ == Phase::gathering ? roster_.add_shard(from.peer, join) : too_late();
  if (!rank.ok()) return endpoint_.reply(from, rank.status());

  const std::string name = fmt::format("server {} (shard {})", rank.value(), join.index());
  endpoint_.rename(from.peer, name);
  log().info("{} joined, at {}", name, join.address());
  Frame welcome;
  *welcome.header.mutable_roster() = roster_.describe(false);
  welcome.header.mutable_roster()->set_rank(rank.value());
  endpoint_.reply(from, std::move(welcome));
  admit_if_complete();
}

void SchedulerActor::join_worker(const ReturnAddress& from, const wire::JoinWorker& join) {
  if (!lost_server_.ok()) return endpoint_.reply(from, lost_server_);
  const bool open =
      phase_ == Phase::gathering || (phase_ == Phase::running && shape_.is_standing());
  const auto rank = open ? roster_.add_worker(from.peer, join) : too_late();
  if (!rank.ok()) return endpoint_.reply(from, rank.status());

  const std::string name = fmt::format("worker {}", rank.value());
  endpoint_.rename(from.peer, name);
  log().info("{} joined", name);
  if (!shape_.is_standing()) report_->joined.add(name);
  joiners_[from.peer] = {from, alarm_at(from.answer_by, from.peer)};
  admit_if_complete();
}

void SchedulerActor::admit_if_complete() {
  if (!roster_.complete() || joiners_.empty()) return;
  if (phase_ == Phase::gathering) {
    catalog_.emplace(endpoint_, roster_.shards(),
                     [this](Time time) { return alarm_at(time, catalog_alarm); });
  }
  phase_ = Phase::running;
  Frame welcome;
  *welcome.header.mutable_roster() = roster_.describe(true);
  for (const auto& [peer, joiner] : std::exchange(joiners_, {})) {
    const std::uint32_t rank = *roster_.worker_rank(peer);
    barrier_.send(WorkerJoined{peer, rank});
    welcome.header.mutable_roster()->set_rank(rank);
    endpoint_.reply(joiner.from, Frame(welcome));
  }
}

void SchedulerActor::serve_worker(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_leave()) {
    endpoint_.reply(request.from);
    return worker_gone(request.from.peer, {});
  }
  if (!lost_server_.ok()) return endpoint_.reply(request.from, lost_server_);
  switch (header.body_case()) {
    case Body::kOpenTable:
      return catalog_->open(request.from, header.open_table());
    case Body::kFindTable:
      return catalog_->find(request.from, header.find_table());
    case Body::kListTables:
      return catalog_->list(request.from);
    case Body::kDropTable:
      return catalog_->drop(request.from, header.drop_table());
    default:
      endpoint_.reply(request.from, Status(Code::protocol_error, "it knows no such request"));
  }
}

// Before the job runs, a node that goes only frees its place.
void SchedulerActor::worker_gone(PeerId peer, const Status& death) {
  const std::string name = fmt::format("worker {}", *roster_.worker_rank(peer));
  roster_.remove_worker(peer);
  if (joiners_.erase(peer) != 0) return;
  barrier_.send(WorkerGone{
      peer, death.ok() ? failure(Code::unreachable, "{} has left the job", name) : death});
  note_departure(name, death);
  if (!shape_.is_standing() && roster_.worker_count() == 0) shut_down();
}

void SchedulerActor::server_gone(std::uint32_t rank, const Status& death) {
  roster_.remove_server(rank);
  if (phase_ == Phase::gathering) return;
  if (lost_server_.ok()) lost_server_ = death;
  note_departure(fmt::format("server {}", rank), death);
}

void SchedulerActor::note_departure(const std::string& node, const Status& death) {
  if (death.ok()) {
    log().info("{} left", node);
  } else {
    log().warn("{}", death.message());
  }
  if (shape_.is_standing()) return;
  report_->departed.add(node);
  if (outcome_.ok()) outcome_ = death;
}

void SchedulerActor::shut_down() {
  phase_ = Phase::ending;
  joiners_.clear();
  Outgoing shutdown{.deadline = loop().now() + shutdown_time, .tag = {shutdown_tag}};
  wire::Shutdown& message = *shutdown.frame.header.mutable_shutdown();
  if (!outcome_.ok()) *message.mutable_cause() = to_wire(outcome_);
  const std::vector<PeerId> shards = roster_.shards();
  open_shutdowns_ = shards.size();
  for (const PeerId shard : shards) endpoint_.request(shard, Outgoing(shutdown));
  if (shards.empty()) finish();
}

void SchedulerActor::finish() {
  endpoint_.close({Code::closed, "the job has ended"});
  report_->end(outcome_);
}

}  // namespace shardwire

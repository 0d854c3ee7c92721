#include "actors/shard/shard_actor.hpp"

#include "actors/actor/addresses.hpp"
#include "actors/config/user_token.hpp"
#include "actors/protocol/mirror_requests.hpp"
#include "actors/protocol/revisions.hpp"
#include "actors/protocol/streams.hpp"

namespace shardwire {

ShardActor::ShardActor(const Context& context, Runtime& runtime, const ShardOptions& options,
                       std::shared_ptr<NodeStatus> status)
    : Actor(context),
      status_(std::move(status)),
      monitor_(runtime.monitor(Role::server, loop())),
      is_first_(options.index == 0),
      host_(this->context(), runtime.extensions(), options.memory),
      services_(runtime, loop(), endpoint_, Role::server) {
  endpoint_.serve_as(options.server);
  endpoint_.admit_mirrors(*settings().read_token, is_mirrors_request_to_shard);
  std::vector<Address> addresses = listen_for_rows(endpoint_, options.listen, context);
  status_->address = addresses.back();
  advertise(addresses.back(), options.advertise);

  wire::Header request;
  wire::JoinShard& shard = *request.mutable_join_shard();
  shard.set_server(options.server);
  if (options.rank) shard.set_rank(*options.rank);
  shard.set_index(options.index);
  shard.set_shard_count(*settings().shards);
  *shard.mutable_offer() = to_wire(addresses);
  shard.set_adds(*settings().add);
  shard.set_has_services(!services_.empty());
  if (is_first_) shard.set_wanted_events(monitor_.listen_on(endpoint_));
  join(options.scheduler, request, after(loop().now(), *settings().timeout));
}

void ShardActor::join(const Address& scheduler, const wire::Header& request, Time deadline) {
  host_.scheduler =
      endpoint_.connect(scheduler, "the scheduler", Channel::DialPolicy::listener_may_be_late);
  const auto on_reply = [this, scheduler, request, deadline](const Reply& reply) {
    const std::optional<std::string> token = fallback_token(settings(), reply.status);
    if (token && endpoint_.change_token(*token)) return join(scheduler, request, deadline);
    const Status status =
        reply.status.ok() ? check_is_up_to_date(endpoint_.describe(host_.scheduler)) : reply.status;
    status.ok() ? on_joined(reply.frame.header.roster()) : end(status);
  };
  endpoint_.request(host_.scheduler,
                    {.frame = {request}, .deadline = deadline, .then = context().then(on_reply)});
}

void ShardActor::on_joined(const wire::Roster& roster) {
  own_state_->partitions = std::min(roster.partitions(), max_partitions);
  own_shard_.start(roster.routing_epoch(), roster.has_own_units() ? &roster.own_units() : nullptr);
  status_->rank = static_cast<int>(roster.rank());
  for (const std::uint64_t incarnation : roster.fenced()) endpoint_.fence(incarnation);
  log().info("joined as server {}, with a shard at {}", roster.rank(), to_string(status_->address));
  for (EnterBarrier& entry : std::exchange(entries_before_joining_, {})) on(entry);
}

void ShardActor::on(Request& request) try {
  const wire::Header& header = request.frame.header;
  if (header.has_follow()) {
    serve_mirror(request);
  } else if (!header.has_addressee()) {
    if (request.from.peer != host_.scheduler || !serve_as_host(request)) own_shard_.on(request);
  } else if (const ShardId shard = header.addressee().shard();
             early_.has_queue(shard) || is_early(request)) {
    early_.park(shard, request);
  } else {
    replica_of(shard).on(request);
  }
} catch (const std::bad_alloc& error) {
  // The other copies would go on waiting for a change that this one has only half made.
  if (request.frame.header.has_chain()) throw;
  endpoint_.reply(request.from, failure_from(error));
}

// A mirror never waits for a term to come, since the workers' requests would wait behind it.
void ShardActor::serve_mirror(Request& request) {
  const wire::Header& header = request.frame.header;
  if (!header.has_addressee()) return own_shard_.on(request);
  const auto replica = replicas_.find(header.addressee().shard());
  replica == replicas_.end() ? endpoint_.reply(request.from, wrong_term_reply())
                             : replica->second.on(request);
}

bool ShardActor::serve_as_host(const Request& request) {
  const wire::Header& header = request.frame.header;
  Frame reply;
  switch (header.body_case()) {
    case Body::kPing:
      break;
    case Body::kShutdown:
      // Do not stop yet. Wait for the scheduler to disconnect, which shows that it got our reply.
      job_outcome_ = header.shutdown().has_cause()
                         ? within("the job failed", from_wire(header.shutdown().cause()))
                         : Status();
      break;
    case Body::kSurvey:
      *reply.header.mutable_node_survey() = metrics();
      break;
    case Body::kChain:
      if (status_->ended()) break;
      replica_of(header.chain().shard()).configure(header.chain());
      early_.resume();
      break;
    case Body::kPingShards:
      if (header.ping_shards().shards_size() != 1) return false;
      ping_shard(request.from, header.ping_shards().shards(0));
      return true;
    case Body::kFenceWorker:
      endpoint_.fence(header.fence_worker().incarnation());
      return false;
    default:
      return false;
  }
  endpoint_.reply(request.from, std::move(reply));
  return true;
}

void ShardActor::ping_shard(const ReturnAddress& from, const wire::Roster::Shard& host) try {
  Outgoing ping{.deadline = loop().now() + std::chrono::seconds(2),
                .then = context().then(
                    [this, from](const Reply& reply) { endpoint_.reply(from, reply.status); })};
  ping.frame.header.mutable_ping();
  endpoint_.request(host_.peer_for(host), std::move(ping));
} catch (const Error& error) {
  endpoint_.reply(from, error.status());
}

Replica& ShardActor::replica_of(ShardId shard) {
  return replicas_.try_emplace(shard, host_, shard).first->second;
}

bool ShardActor::is_early(const Request& request) {
  const wire::Addressee& addressee = request.frame.header.addressee();
  return addressee.term() > replica_of(addressee.shard()).term();
}

void ShardActor::pass_to_replica(Request request) {
  replica_of(request.frame.header.addressee().shard()).on(request);
}

void ShardActor::advance() {
  for (auto& [shard, replica] : replicas_) replica.advance();
}

void ShardActor::on(PeerLost& lost) {
  if (lost.peer == host_.scheduler) end(job_outcome_.value_or(lost.cause));
}

// A scheduler that dies after its shutdown may never be started again.
void ShardActor::on(LinkChanged& change) {
  monitor_.note(change);
  if (change.peer == host_.scheduler && change.state == LinkChanged::State::unreachable &&
      job_outcome_)
    end(*job_outcome_);
}

void ShardActor::on(EnterBarrier& entry) {
  if (own_state_->partitions == 0 && !status_->ended())
    return entries_before_joining_.push_back(std::move(entry));
  Outgoing request{.deadline = entry.deadline,
                   .then = context().then([outcome = entry.outcome](const Reply& reply) {
                     outcome->end(reply.status);
                   })};
  request.frame.header.set_stream(barrier_stream);
  *request.frame.header.mutable_enter_barrier() = std::move(entry.entry);
  endpoint_.request(host_.scheduler, std::move(request));
}

// Logs an exception, because propagating it would stop the shard and lose its rows. The step, save,
// load or move will time out.
void ShardActor::on(RunTask& run) try { run.task(); } catch (const std::exception& error) {
  log().error("a step, a save, a load or a move cannot go on: {}", failure_from(error).message());
}

NodeMetrics ShardActor::metrics() {
  NodeMetrics all = metrics_of({&endpoint_});
  if (is_first_) monitor_.add_to(all);
  all.MergeFrom(*services_.metrics());
  std::map<std::uint64_t, NodeMetrics::Table> tables;
  own_shard_.add_tables_to(tables);
  for (const auto& [shard, replica] : replicas_) {
    if (Primary* primary = replica.primary()) primary->add_tables_to(tables);
  }
  for (auto& [id, table] : tables) *all.add_tables() = std::move(table);
  return all;
}

void ShardActor::end(const Status& outcome) {
  endpoint_.close({Code::closed, "the shard has stopped"});
  own_shard_.stop();
  early_.clear();
  for (auto& [shard, replica] : replicas_) replica.remove();
  status_->end(outcome);
  for (EnterBarrier& entry : std::exchange(entries_before_joining_, {})) on(entry);
}

}  // namespace shardwire

#include "actors/shard/shard_actor.hpp"

#include "actors/actor/addresses.hpp"
#include "actors/config/user_token.hpp"
#include "actors/protocol/streams.hpp"
#include "actors/shard/row_requests.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

// The saver's alarm is 0.
constexpr std::uint64_t step_alarm = 1;
constexpr std::uint64_t parked_alarm = 2;

/// These need no table, and take effect ahead of any requests that wait.
bool never_waits(const wire::Header& request) {
  return request.has_ping() || request.has_fence_worker() || request.has_shutdown() ||
         request.has_survey();
}

}  // namespace

ShardActor::ShardActor(Context context, Runtime& runtime, const ShardOptions& place,
                       std::shared_ptr<NodeStatus> report)
    : Actor(std::move(context)),
      report_(std::move(report)),
      monitor_(runtime.monitor(Role::server, loop())),
      is_first_(place.index == 0),
      endpoint_(loop(), *settings().token, self()),
      state_{*settings().data_dir, runtime.extensions()},
      executor_(this->context(), endpoint_),
      disposal_(this->context(), endpoint_),
      saver_(this->context(), endpoint_, executor_, state_),
      loader_(this->context(), endpoint_, executor_, state_),
      services_(runtime, loop(), endpoint_, Role::server, served_) {
  std::vector<Address> offer = listen_for_rows(endpoint_, place.listen, this->context());
  report_->address = offer.back();
  advertise(offer.back(), place.advertise);

  Outgoing request{.deadline = after(loop().now(), *settings().timeout)};
  wire::JoinShard& join = *request.frame.header.mutable_join_shard();
  join.set_server(place.server);
  if (place.rank) join.set_rank(*place.rank);
  join.set_index(place.index);
  join.set_shard_count(*settings().shards);
  *join.mutable_offer() = to_wire(offer);
  if (is_first_) join.set_wanted_events(monitor_.listen_on(endpoint_));
  ask_to_join_ = [this, request, address = place.scheduler] {
    scheduler_ =
        endpoint_.connect(address, "the scheduler", Channel::Patience::listener_may_be_late);
    endpoint_.request(scheduler_, Outgoing(request));
  };
  ask_to_join_();
}

void ShardActor::on(Request& request) try {
  const std::uint64_t stream = request.from.stream;
  if (never_waits(request.frame.header) || !(parked_.contains(stream) || must_wait(request)))
    return serve(request);
  parked_[stream].push_back(std::move(request));
} catch (const std::bad_alloc& error) {
  std::erase_if(parked_, [](const auto& it) { return it.second.empty(); });
  endpoint_.reply(request.from, failure_from(error));
}

bool ShardActor::must_wait(const Request& request) const {
  // After a broken link, the scheduler's request can overtake its answer to our joining.
  if (is_from_scheduler(request)) return state_.partitions == 0 || step_.has_value();
  const auto table = state_.tables.find(request.from.stream);
  return table != state_.tables.end() && table->second.is_busy();
}

void ShardActor::resume_parked() const {
  if (!parked_.empty()) self().send(Alarm{parked_alarm});
}

// One in each turn, since every worker may have sent as much as its credit allows. The streams take
// turns, since a busy one's queue may never empty.
void ShardActor::serve_one_parked() {
  const auto is_ready = [this](const auto& it) { return !must_wait(it.second.front()); };
  auto queue = std::find_if(parked_.upper_bound(last_resumed_stream_), parked_.end(), is_ready);
  if (queue == parked_.end()) queue = std::ranges::find_if(parked_, is_ready);
  if (queue == parked_.end()) return;
  last_resumed_stream_ = queue->first;
  const Request request = std::move(queue->second.front());
  queue->second.pop_front();
  if (queue->second.empty()) parked_.erase(queue);
  resume_parked();
  serve(request);
}

void ShardActor::serve(const Request& request) try {
  if (is_from_scheduler(request)) return obey_scheduler(request);
  if (!endpoint_.is_gone(request.from)) answer_worker(request);
} catch (const std::exception& error) {
  refuse(request, failure_from(error));
}

void ShardActor::on(Reply& reply) {
  if (reply.tag.call == 0) return on_joined(reply);
  if (const auto entry = barriers_.extract(reply.tag.call)) entry.mapped()->end(reply.status);
}

void ShardActor::on(EnterBarrier& entry) {
  if (state_.partitions == 0 && !report_->ended())
    return early_entries_.push_back(std::move(entry));
  barriers_[++last_barrier_] = std::move(entry.outcome);
  Outgoing request{.deadline = entry.deadline, .tag = {last_barrier_}};
  request.frame.header.set_stream(barrier_stream);
  *request.frame.header.mutable_enter_barrier() = std::move(entry.entry);
  endpoint_.request(scheduler_, std::move(request));
}

void ShardActor::on_joined(const Reply& reply) {
  const std::optional<std::string> token = fallback_token(settings(), reply.status);
  if (token && endpoint_.change_token(*token)) return ask_to_join_();
  if (!reply.status.ok()) return end(reply.status);
  const wire::Roster& roster = reply.frame.header.roster();
  state_.partitions = std::min(roster.partitions(), max_partitions);
  routing_epoch_ = roster.routing_epoch();
  for (const std::uint64_t incarnation : roster.fenced()) endpoint_.fence(incarnation);
  log().info("joined as server {}, with a shard at {}", roster.rank(), to_string(report_->address));
  resume_parked();
  for (EnterBarrier& entry : std::exchange(early_entries_, {})) on(entry);
}

void ShardActor::on(PeerLost& lost) {
  if (lost.peer == scheduler_) end(verdict_.value_or(lost.cause));
}

// These two log an exception, because propagating it would stop the shard and lose its rows. The
// caller will time out.
void ShardActor::on(Alarm& alarm) try {
  if (alarm.id == step_alarm) return continue_step();
  alarm.id == parked_alarm ? serve_one_parked() : saver_.go_on();
} catch (const std::exception& error) {
  log().error("a step or a save cannot go on: {}", failure_from(error).message());
}

void ShardActor::on(ErrandDone& done) try {
  done.executor->on(done);
} catch (const std::exception& error) {
  log().error("a save or a load cannot go on: {}", failure_from(error).message());
}

void ShardActor::on(Stop& stop) { end(stop.cause); }

void ShardActor::obey_scheduler(const Request& request) {
  const ReturnAddress& from = request.from;
  const wire::Header& header = request.frame.header;
  switch (header.body_case()) {
    case Body::kShutdown:  // It ends when the scheduler has hung up, and so has this reply.
      verdict_ = header.shutdown().has_cause()
                     ? within("the job failed", from_wire(header.shutdown().cause()))
                     : Status();
      break;
    case Body::kFenceWorker:
      fence(header.fence_worker());
      break;
    case Body::kCreateTable:
      create_table(header.create_table());
      break;
    case Body::kDropTable:
      return drop_table(from, header.drop_table());
    case Body::kAcceptLoss:
      for (auto& [id, table] : state_.tables) {
        if (!table.rows) table.rows = state_.new_rows(table.definition);
      }
      break;
    case Body::kStep:
      step_.emplace(from, header.step(), state_, disposal_);
      return continue_step();
    case Body::kSurvey: {
      Frame reply;
      *reply.header.mutable_node_survey() = survey();
      return endpoint_.reply(from, std::move(reply));
    }
    case Body::kLockFolder:
      return saver_.lock_folder(from, header.lock_folder());
    case Body::kWriteLayer:
      return saver_.write_layer(from, header.write_layer());
    case Body::kPublish:
      return saver_.publish(from, header.publish());
    case Body::kReadManifest:
      return loader_.read_manifest(from, header.read_manifest());
    case Body::kPrepareLoad:
      saver_.forget_last_layer();  // The load may find it damaged.
      return loader_.prepare(from, header.prepare_load());
    case Body::kCommitLoad:
      return loader_.commit(from, [this] { resume_parked(); });
    case Body::kEndTask:
      saver_.end();
      loader_.end();
      return executor_.answer(from, [](wire::Header&) {});  // Once the errands before are done.
    default:
      return refuse(request, nonsense());
  }
  endpoint_.reply(from);
}

void ShardActor::fence(const wire::DeadWorker& worker) {
  endpoint_.fence(worker.incarnation());
  for (auto& [id, table] : state_.tables) disposal_.free(nullptr, table.staged.take(worker.rank()));
}

void ShardActor::create_table(const wire::TableEntry& entry) {
  const TableDefinition definition = from_wire(entry.definition()).value();
  // Made even if they are lost, so that a server which cannot hold the table says so at once.
  std::unique_ptr<RowTable> rows = state_.new_rows(definition);
  state_.tables.try_emplace(entry.id(),
                            TableShard{definition, entry.lost() ? nullptr : std::move(rows)});
}

void ShardActor::drop_table(const ReturnAddress& from, std::uint64_t id) {
  auto entry = state_.tables.extract(id);
  if (!entry) return endpoint_.reply(from);
  disposal_.free(std::move(entry.mapped().rows), std::move(entry.mapped().staged),
                 [this, from] { endpoint_.reply(from); });
  resume_parked();
}

void ShardActor::continue_step() {
  if (!step_) return;
  // By a timer, so that the loop looks at its links in between. It is set first, so that the step
  // goes on even if this slice throws.
  next_slice_ = alarm_at(loop().now(), step_alarm);
  if (!step_->apply_slice(*settings().chunk_bytes)) return;
  next_slice_ = {};
  const SlicedStep step = std::move(*step_);
  step_.reset();
  resume_parked();
  endpoint_.reply(step.from(), step.outcome());
}

void ShardActor::answer_ping(const ReturnAddress& from) {
  Frame reply;
  const auto table = state_.tables.find(from.stream);
  if (table != state_.tables.end() && !table->second.steps.empty())
    reply.header.set_furthest_step(std::ranges::max(table->second.steps));
  endpoint_.reply(from, std::move(reply));
}

// Later requests wait until the old rows are freed, since they may need that memory.
void ShardActor::clear_table(const ReturnAddress& from, TableShard& table) {
  const MemoryReserve::Access access;
  std::unique_ptr<RowTable> old = std::exchange(table.rows, state_.new_rows(table.definition));
  table.is_being_cleared = true;
  disposal_.free(std::move(old), std::exchange(table.staged, {}), [this, from] {
    if (const auto cleared = state_.tables.find(from.stream); cleared != state_.tables.end())
      cleared->second.is_being_cleared = false;
    endpoint_.reply(from);
    resume_parked();
  });
}

void ShardActor::answer_worker(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_ping()) return answer_ping(request.from);
  if (header.has_service_call()) return refuse(request, HostedServices::no_such_service());
  const auto found = state_.tables.find(header.stream());
  if (found == state_.tables.end())
    return refuse(request, {Code::not_found, "the table was dropped"});
  TableShard& table = found->second;
  if (header.has_clear_rows()) return clear_table(request.from, table);
  if (!table.rows) return refuse(request, rows_lost());
  if (header.has_batch() && header.batch().routing_epoch() != routing_epoch_) {
    return refuse(request, failure(Code::wrong_shard,
                                   "the request has routing epoch {}, but the job is at {}",
                                   header.batch().routing_epoch(), routing_epoch_));
  }
  Frame reply;
  const Status status = serve_rows(table, request, reply);
  if (header.has_batch() && !request.earlier_reply) {
    const std::size_t keys = request.frame.parts[0].size() / sizeof(Key);
    ++table.served.requests;
    table.served.keys += keys;
    table.served.bytes += bytes_of(header.batch(), keys, table.definition.dim);
  }
  status.ok() ? endpoint_.reply(request.from, std::move(reply)) : refuse(request, status);
}

wire::NodeSurvey ShardActor::survey() const {
  wire::NodeSurvey survey = survey_of(endpoint_);
  if (is_first_) monitor_.add_to(survey);
  survey.MergeFrom(*served_);
  for (const auto& [id, table] : state_.tables) {
    wire::NodeSurvey::Table& entry = *survey.add_tables();
    const std::size_t dim = table.definition.dim;
    entry.set_name(printable(table.definition.name));
    entry.set_rows(table.rows ? table.rows->size() : 0);
    entry.set_stored_bytes(entry.rows() * (dim + state_width(table.definition.optimizer, dim)) *
                           sizeof(float));
    entry.set_requests(table.served.requests);
    entry.set_keys(table.served.keys);
    entry.set_moved_bytes(table.served.bytes);
  }
  return survey;
}

void ShardActor::refuse(const Request& request, const Status& cause) {
  endpoint_.reply(request.from,
                  Status(cause.code(), cause.message(),
                         cause.may_have_applied() || request.earlier_reply != nullptr));
}

void ShardActor::end(const Status& outcome) {
  saver_.quit();
  loader_.stop();
  next_slice_ = {};
  endpoint_.close({Code::closed, "the shard has stopped"});
  report_->end(outcome);
  for (EnterBarrier& entry : std::exchange(early_entries_, {})) on(entry);
}

}  // namespace shardwire

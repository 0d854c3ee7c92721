#include "actors/shard/shard_actor.hpp"

#include "actors/actor/addresses.hpp"
#include "actors/config/user_token.hpp"
#include "actors/protocol/revisions.hpp"
#include "actors/protocol/streams.hpp"
#include "actors/shard/row_requests.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

/// These requests need no table, and are served ahead of any that are parked.
bool never_waits(const wire::Header& request) {
  return request.has_ping() || request.has_fence_worker() || request.has_shutdown() ||
         request.has_survey();
}

bool replaces_tables(const wire::Header& request) {
  return request.has_create_table() || request.has_drop_table() || request.has_commit_load();
}

}  // namespace

ShardActor::ShardActor(const Context& context, Runtime& runtime, const ShardOptions& options,
                       std::shared_ptr<NodeStatus> status)
    : Actor(context),
      status_(std::move(status)),
      monitor_(runtime.monitor(Role::server, loop())),
      is_first_(options.index == 0),
      state_{*settings().data_dir, runtime.extensions(), options.memory},
      services_(runtime, loop(), endpoint_, Role::server) {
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
  scheduler_ =
      endpoint_.connect(scheduler, "the scheduler", Channel::DialPolicy::listener_may_be_late);
  const auto on_reply = [this, scheduler, request, deadline](const Reply& reply) {
    const std::optional<std::string> token = fallback_token(settings(), reply.status);
    if (token && endpoint_.change_token(*token)) return join(scheduler, request, deadline);
    const Status status =
        reply.status.ok() ? check_is_up_to_date(endpoint_.describe(scheduler_)) : reply.status;
    status.ok() ? on_joined(reply.frame.header.roster()) : end(status);
  };
  endpoint_.request(scheduler_,
                    {.frame = {request}, .deadline = deadline, .then = context().then(on_reply)});
}

void ShardActor::on_joined(const wire::Roster& roster) {
  state_.partitions = std::min(roster.partitions(), max_partitions);
  mover_.on_joined(roster);
  status_->rank = static_cast<int>(roster.rank());
  for (const std::uint64_t incarnation : roster.fenced()) endpoint_.fence(incarnation);
  log().info("joined as server {}, with a shard at {}", roster.rank(), to_string(status_->address));
  parked_.resume();
  for (EnterBarrier& entry : std::exchange(entries_before_joining_, {})) on(entry);
}

void ShardActor::on(Request& request) try {
  const std::uint64_t stream = request.from.stream;
  if (never_waits(request.frame.header) || !(parked_.has_queue(stream) || must_wait(request)))
    return serve(request);
  parked_.park(stream, request);
} catch (const std::bad_alloc& error) {
  endpoint_.reply(request.from, failure_from(error));
}

void ShardActor::on(PeerLost& lost) {
  if (lost.peer == scheduler_) end(job_outcome_.value_or(lost.cause));
}

void ShardActor::on(EnterBarrier& entry) {
  if (state_.partitions == 0 && !status_->ended())
    return entries_before_joining_.push_back(std::move(entry));
  Outgoing request{.deadline = entry.deadline,
                   .then = context().then([outcome = entry.outcome](const Reply& reply) {
                     outcome->end(reply.status);
                   })};
  request.frame.header.set_stream(barrier_stream);
  *request.frame.header.mutable_enter_barrier() = std::move(entry.entry);
  endpoint_.request(scheduler_, std::move(request));
}

// Logs an exception, because propagating it would stop the shard and lose its rows. The step, save,
// load or move will time out.
void ShardActor::on(RunTask& run) try { run.task(); } catch (const std::exception& error) {
  log().error("a step, a save, a load or a move cannot go on: {}", failure_from(error).message());
}

bool ShardActor::must_wait(const Request& request) const {
  // After a reconnect, a request of the scheduler's can arrive before its reply to our join.
  if (is_from_scheduler(request)) return state_.partitions == 0 || step_.has_value();
  if (mover_.holds_back(request)) return true;
  const auto table = state_.tables.find(request.from.stream);
  return table != state_.tables.end() && table->second.is_busy();
}

void ShardActor::serve(const Request& request) try {
  if (is_from_scheduler(request)) return serve_scheduler(request);
  if (!endpoint_.is_gone(request.from)) serve_worker(request);
} catch (const std::exception& error) {
  refuse(request, failure_from(error));
}

void ShardActor::serve_scheduler(const Request& request) {
  const ReturnAddress& from = request.from;
  const wire::Header& header = request.frame.header;
  if (mover_.is_moving() && replaces_tables(header)) fail(Code::protocol_error, "rows are moving");
  switch (header.body_case()) {
    case Body::kShutdown:
      // Do not stop yet. Wait for the scheduler to disconnect, which shows that it got our reply.
      job_outcome_ = header.shutdown().has_cause()
                         ? within("the job failed", from_wire(header.shutdown().cause()))
                         : Status();
      break;
    case Body::kFenceWorker:
      fence_worker(header.fence_worker());
      break;
    case Body::kCreateTable:
      create_table(header.create_table());
      break;
    case Body::kDropTable:
      return drop_table(from, header.drop_table());
    case Body::kResetLostTables:
      for (auto& [id, table] : state_.tables) {
        if (!table.rows && table.name_space == header.reset_lost_tables())
          table.rows = state_.new_rows(table);
      }
      break;
    case Body::kStep:
      for (auto& [id, table] : state_.tables) evictions_.set_time(table);
      step_.emplace(from, header.step(), state_, disposal_);
      return continue_step();
    case Body::kMeasureStaged:
      step_.emplace(from, header.measure_staged(), state_, disposal_);
      return continue_step();
    case Body::kSurvey: {
      Frame reply;
      *reply.header.mutable_node_survey() = metrics();
      return endpoint_.reply(from, std::move(reply));
    }
    case Body::kMeasureTables:
    case Body::kCheckRoom:
    case Body::kExpectRows:
    case Body::kSendRows:
    case Body::kSealMove:
    case Body::kEndMove:
      return mover_.serve(request);
    case Body::kLockFolder:
      return saver_.lock_folder(from, header.lock_folder());
    case Body::kOpenState:
      return saver_.open_state(from, header.open_state());
    case Body::kWriteLayer:
      return saver_.write_layer(from, header.write_layer());
    case Body::kPublish:
      return saver_.publish(from, header.publish());
    case Body::kReadManifest:
      return loader_.read_manifest(from, header.read_manifest());
    case Body::kPrepareLoad:
      saver_.avoid_layers_of(header.prepare_load().generation());  // They may prove damaged.
      return loader_.prepare(from, header.prepare_load());
    case Body::kCommitLoad:
      return loader_.commit(from, [this] {
        parked_.resume();
        evictions_.wake();
      });
    case Body::kEndTask:
      saver_.end();
      loader_.end();
      // Reply through the executor, so that the earlier file operations have finished.
      return executor_.answer(endpoint_, from, [](Frame&) {});
    default:
      return refuse(request, unknown_request());
  }
  endpoint_.reply(from);
}

void ShardActor::fence_worker(const wire::DeadWorker& worker) {
  endpoint_.fence(worker.incarnation());
  for (auto& [id, table] : state_.tables) disposal_.free(nullptr, table.staged.take(worker.rank()));
}

void ShardActor::create_table(const wire::TableEntry& entry) {
  TableShard table{from_wire(entry.definition()).value(), entry.name_space(), entry.shards()};
  // Allocate even for a lost table, so that a server which cannot hold it reports that at once.
  table.rows = state_.new_rows(table);
  if (entry.lost()) table.rows = nullptr;
  if (table.definition.evict) evictions_.wake();
  state_.tables.try_emplace(entry.id(), std::move(table));
}

void ShardActor::drop_table(const ReturnAddress& from, std::uint64_t id) {
  auto entry = state_.tables.extract(id);
  if (!entry) return endpoint_.reply(from);
  disposal_.free(std::move(entry.mapped().rows), std::move(entry.mapped().staged),
                 [this, from] { endpoint_.reply(from); });
  parked_.resume();
}

void ShardActor::continue_step() {
  // An alarm, unlike a message, lets the loop poll its links between slices. It is set first, so
  // that the step goes on even if this slice throws.
  next_slice_ = context().at(loop().now(), [this] { continue_step(); });
  if (!step_->apply_slice(*settings().chunk_bytes)) return;
  next_slice_ = {};
  const SlicedStep step = std::move(*step_);
  step_.reset();
  parked_.resume();
  const Status outcome = step.outcome();
  outcome.ok() ? endpoint_.reply(step.from(), step.reply()) : endpoint_.reply(step.from(), outcome);
}

void ShardActor::answer_ping(const ReturnAddress& from) {
  Frame reply;
  const auto table = state_.tables.find(from.stream);
  if (table != state_.tables.end() && !table->second.steps.empty())
    reply.header.set_furthest_step(std::ranges::max(table->second.steps));
  endpoint_.reply(from, std::move(reply));
}

// Later requests wait until the old rows are freed, since they may need that memory.
void ShardActor::clear_table(const ReturnAddress& from, TableShard& table,
                             const PartitionSet* scope) {
  const MemoryReserve::Access access;
  const Task then = [this, from] {
    if (const auto cleared = state_.tables.find(from.stream); cleared != state_.tables.end())
      cleared->second.is_being_cleared = false;
    endpoint_.reply(from);
    parked_.resume();
  };
  if (scope != nullptr) {
    if (!table.rows) rows_lost().value();
    eraser_.erase(from.stream, *scope, then);
    table.is_being_cleared = true;
    return;
  }
  table.row_counts();
  std::unique_ptr<RowTable> old = std::exchange(table.rows, state_.new_rows(table));
  table.is_being_cleared = true;
  disposal_.free(std::move(old), std::exchange(table.staged, {}), then);
}

void ShardActor::discard_staged(TableShard& table, std::uint32_t rank, const PartitionSet* scope) {
  if (scope == nullptr || !table.rows) return disposal_.free(nullptr, table.staged.take(rank));
  table.staged.erase_if([&](Key key) { return table.is_in(*scope, key); }, rank);
}

void ShardActor::serve_worker(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_service_call()) return refuse(request, HostedServices::no_such_service());
  if (header.has_write_state()) return saver_.write_state(request);
  if (header.has_read_state()) return loader_.read_state(request);
  if (header.has_moved_rows()) return mover_.receive(request);
  if (header.has_ping() && header.stream() == 0) return endpoint_.reply(request.from);
  if (header.batch().rereads() && !request.earlier_reply)
    return serve({request.from, request.frame, std::make_shared<const Frame>()});
  if (const Status routed = mover_.check_routing(header); !routed.ok())
    return refuse(request, routed);
  if (header.has_ping()) return answer_ping(request.from);
  const auto found = state_.tables.find(header.stream());
  if (found == state_.tables.end())
    return refuse(request, {Code::not_found, "the table was dropped"});
  serve_table(request, found->second);
}

void ShardActor::serve_table(const Request& request, TableShard& table) {
  const wire::Header& header = request.frame.header;
  PartitionSet listed;
  const PartitionSet* scope = table.own_partitions;  // Null stands for all of the shard's rows.
  if (!header.scope().partitions().empty()) {
    listed.resize(state_.partitions);
    for (const std::uint32_t partition : header.scope().partitions()) listed.at(partition) = true;
    if (!state_.owned || listed != state_.owned->of(table.definition)) scope = &listed;
  }
  if (header.has_clear_rows()) return clear_table(request.from, table, scope);
  if (header.has_discard_staged()) {
    discard_staged(table, header.discard_staged(), scope);
    return endpoint_.reply(request.from);
  }
  if (!table.rows) return refuse(request, rows_lost());
  Frame reply;
  evictions_.set_time(table);
  if (header.has_count_rows()) table.evict(EvictionScheduler::slice_visits);
  const Status status = serve_rows(table, request, scope, reply);
  const std::size_t keys = request.frame.parts[0].size() / sizeof(Key);
  const bool is_new_batch = header.has_batch() && !request.earlier_reply;
  if (is_new_batch) {
    ++table.served.requests;
    table.served.keys += keys;
    table.served.bytes += bytes_of(header.batch(), keys, table.definition);
  }
  status.ok() ? endpoint_.reply(request.from, std::move(reply)) : refuse(request, status);
  if (is_new_batch && header.batch().operation() != wire::Batch::PEEK)
    evictions_.after_request(table, keys);
}

NodeMetrics ShardActor::metrics() {
  NodeMetrics all = metrics_of({&endpoint_});
  if (is_first_) monitor_.add_to(all);
  all.MergeFrom(*services_.metrics());
  for (auto& [id, table] : state_.tables) {
    NodeMetrics::Table& entry = *all.add_tables();
    entry.set_name(printable(table.definition.name));
    entry.set_name_space(printable(table.name_space));
    entry.set_rows(table.own_rows());
    entry.set_stored_bytes(entry.rows() * layout_of(table.definition).bytes());
    *entry.mutable_counts() = to_wire(table.row_counts());
    entry.set_requests(table.served.requests);
    entry.set_keys(table.served.keys);
    entry.set_moved_bytes(table.served.bytes);
  }
  return all;
}

void ShardActor::refuse(const Request& request, const Status& cause) {
  Frame reply;
  *reply.header.mutable_failure() = to_wire(Status(
      cause.code(), cause.message(), cause.may_have_applied() || request.earlier_reply != nullptr));
  // The rows' new owner cannot tell any more which of them the first attempt found.
  if (request.earlier_reply && request.frame.header.batch().report_found())
    reply.parts[1] = request.earlier_reply->parts[1];
  endpoint_.reply(request.from, std::move(reply));
}

void ShardActor::end(const Status& outcome) {
  saver_.quit();
  loader_.stop();
  next_slice_ = {};
  evictions_.stop();
  eraser_.stop();
  mover_.stop();
  endpoint_.close({Code::closed, "the shard has stopped"});
  status_->end(outcome);
  for (EnterBarrier& entry : std::exchange(entries_before_joining_, {})) on(entry);
}

}  // namespace shardwire

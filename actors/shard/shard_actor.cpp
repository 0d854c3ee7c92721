#include "actors/shard/shard_actor.hpp"

#include "actors/addresses.hpp"
#include "actors/shard/row_requests.hpp"
#include "actors/streams.hpp"
#include "storage/definition.hpp"

namespace shardwire {

ShardActor::ShardActor(Context context, Runtime& runtime, const ShardPlace& place,
                       std::shared_ptr<Report> report)
    : Actor(std::move(context)),
      report_(std::move(report)),
      monitor_(runtime.monitor(Role::server, loop())),
      is_first_(place.index == 0),
      endpoint_(loop(), *settings().token, self()),
      holdings_{*settings().data_dir, runtime.extensions()},
      errands_(this->context(), endpoint_),
      saver_(this->context(), endpoint_, errands_, holdings_),
      loader_(this->context(), endpoint_, errands_, holdings_),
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
  scheduler_ =
      endpoint_.connect(place.scheduler, "the scheduler", Lifeline::Patience::listener_may_be_late);
  endpoint_.request(scheduler_, std::move(request));
}

void ShardActor::on(Request& request) try {
  request.from.peer == scheduler_ ? obey_scheduler(request) : answer_worker(request);
} catch (const std::exception& error) {
  refuse(request, failure_from(error));
}

void ShardActor::on(Reply& reply) {
  if (reply.tag.call == 0) return on_joined(reply);
  if (const auto entry = barriers_.extract(reply.tag.call)) entry.mapped()->end(reply.status);
}

void ShardActor::on(EnterBarrier& entry) {
  if (holdings_.partitions == 0 && !report_->ended())
    return early_entries_.push_back(std::move(entry));
  barriers_[++last_barrier_] = std::move(entry.outcome);
  Outgoing request{.deadline = entry.deadline, .tag = {last_barrier_}};
  request.frame.header.set_stream(barrier_stream);
  *request.frame.header.mutable_enter_barrier() = std::move(entry.entry);
  endpoint_.request(scheduler_, std::move(request));
}

void ShardActor::on_joined(const Reply& reply) {
  if (!reply.status.ok()) return end(reply.status);
  const wire::Roster& roster = reply.frame.header.roster();
  holdings_.partitions = std::min(roster.partitions(), max_partitions);
  routing_epoch_ = roster.routing_epoch();
  log().info("joined as server {}, with a shard at {}", roster.rank(), to_string(report_->address));
  serve_parked();
  for (EnterBarrier& entry : std::exchange(early_entries_, {})) on(entry);
}

void ShardActor::on(PeerLost& lost) {
  if (lost.peer == scheduler_) end(verdict_.value_or(lost.cause));
}

void ShardActor::on(Alarm& /*alarm*/) { saver_.go_on(); }

// The rows are worth more than the task, whose caller has a deadline.
void ShardActor::on(ErrandDone& done) try {
  errands_.on(done);
} catch (const std::exception& error) {
  log().error("a save or a load cannot go on: {}", error.what());
}

void ShardActor::on(Stop& stop) { end(stop.cause); }

void ShardActor::obey_scheduler(Request& request) {
  using Body = wire::Header::BodyCase;
  const ReturnAddress& from = request.from;
  const wire::Header& header = request.frame.header;
  // After a broken link, this can overtake the answer to joining.
  if (holdings_.partitions == 0 && !header.has_shutdown())
    return parked_.push_back(std::move(request));
  switch (header.body_case()) {
    case Body::kShutdown:  // It ends when the scheduler has hung up, and so has this reply.
      verdict_ = header.shutdown().has_cause()
                     ? within("the job failed", from_wire(header.shutdown().cause()))
                     : Status();
      break;
    case Body::kFenceWorker:
      shut_out(endpoint_, header.fence_worker().incarnation());
      for (auto& [id, table] : holdings_.tables) table.staged.discard(header.fence_worker().rank());
      break;
    case Body::kCreateTable:
      create_table(header.create_table());
      break;
    case Body::kDropTable:
      holdings_.tables.erase(header.drop_table());
      break;
    case Body::kAcceptLoss:
      for (auto& [id, table] : holdings_.tables) {
        if (!table.rows) table.rows = holdings_.new_rows(table.definition);
      }
      break;
    case Body::kStep:
      return endpoint_.reply(from, take_step(header.step()));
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
      return loader_.commit(from, [this] { serve_parked(); });
    case Body::kEndTask:
      saver_.end();
      loader_.end();
      return errands_.answer(from, [](wire::Header&) {});  // Once the errands before are done.
    default:
      return refuse(request, nonsense());
  }
  endpoint_.reply(from);
}

void ShardActor::create_table(const wire::TableEntry& entry) {
  const TableDefinition definition = from_wire(entry.definition()).value();
  // Made even if they are lost, so that a server which cannot hold the table says so at once.
  std::unique_ptr<RowTable> rows = holdings_.new_rows(definition);
  holdings_.tables.try_emplace(entry.id(),
                               HeldTable{definition, entry.lost() ? nullptr : std::move(rows)});
}

Status ShardActor::take_step(const wire::Step& step) {
  Status first;
  for (const wire::Step::Table& entry : step.tables()) {
    const auto found = holdings_.tables.find(entry.id());
    if (found == holdings_.tables.end()) continue;
    HeldTable& table = found->second;
    const Status status =
        table.rows ? table.staged.apply_to(*table.rows, {entry.learning_rate(), entry.number()})
                   : rows_lost();
    if (counts_steps(table.definition.optimizer)) table.steps = {entry.number()};
    if (first.ok() && !status.ok())
      first = within(fmt::format("table {:?}", table.definition.name), status);
  }
  return first;
}

void ShardActor::answer_worker(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_ping()) return endpoint_.reply(request.from);
  if (header.has_service_call()) return refuse(request, HostedServices::no_such_service());
  const auto found = holdings_.tables.find(header.stream());
  if (found == holdings_.tables.end())
    return refuse(request, {Code::not_found, "the table was dropped"});
  HeldTable& table = found->second;
  if (table.is_loading) return parked_.push_back(std::move(request));
  if (header.has_clear_rows()) {
    table.rows = holdings_.new_rows(table.definition);
    table.staged = {};
    return endpoint_.reply(request.from);
  }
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
  for (const auto& [id, table] : holdings_.tables) {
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

void ShardActor::serve_parked() {
  for (Request& request : std::exchange(parked_, {})) {
    // A worker that was shut out meanwhile must change nothing more.
    if (!endpoint_.describe(request.from.peer).name.empty()) on(request);
  }
}

void ShardActor::refuse(const Request& request, const Status& cause) {
  endpoint_.reply(request.from,
                  Status(cause.code(), cause.message(),
                         cause.may_have_applied() || request.earlier_reply != nullptr));
}

void ShardActor::end(const Status& outcome) {
  saver_.quit();
  loader_.stop();
  endpoint_.close({Code::closed, "the shard has stopped"});
  report_->end(outcome);
  for (EnterBarrier& entry : std::exchange(early_entries_, {})) on(entry);
}

}  // namespace shardwire

#include <shardwire/worker.hpp>

#include <algorithm>
#include <set>
#include <thread>

#include "actors/api/all_workers.hpp"
#include "actors/requests/batch_plan.hpp"
#include "actors/requests/slots_memory.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

Result<wire::Header> query_scheduler(const std::shared_ptr<Session>& session, std::string subject,
                                     const wire::Header& request, CallOptions options,
                                     Call::Kind kind = Call::Kind::read) {
  const auto call = std::make_shared<ControlCall>(session, kind, std::move(subject), options);
  call->ask_scheduler(request);
  if (Status status = session->run(call); !status.ok()) return status;
  return call->replies().front();
}

// Starts this worker's update count at the highest that any shard has seen. Adam's bias correction
// assumes that the moments are as old as the count, so counting from 0 would shrink the steps.
Status catch_up(const std::shared_ptr<Session>& session, OpenTable& table, std::string subject,
                CallOptions options) {
  const auto call =
      std::make_shared<ControlCall>(session, Call::Kind::read, std::move(subject), options);
  wire::Header request;
  request.set_stream(table.id);
  request.mutable_ping();
  call->ask_shards(request, session->shards());
  if (Status status = session->run(call); !status.ok()) return status;
  std::uint64_t furthest = table.updates;
  for (const wire::Header& reply : call->replies())
    furthest = std::max(furthest, reply.furthest_step());
  if (table.must_catch_up.exchange(false)) table.updates = furthest;
  return {};
}

Result<std::shared_ptr<OpenTable>> open(const std::shared_ptr<Session>& session,
                                        std::string_view name, const wire::Header& request,
                                        CallOptions options) {
  const std::string subject = fmt::format("opening table {:?}", name);
  const Time deadline =
      after(session->loop().now(), options.timeout.value_or(*session->settings().timeout));
  const auto reply = query_scheduler(session, subject, request, options);
  if (!reply.ok()) return reply.status();
  const auto definition = from_wire(reply.value().table().definition());
  if (!definition.ok()) return definition.status();
  auto table = session->tables().open(reply.value().table().id(), definition.value());
  if (!table->must_catch_up) return table;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - session->loop().now());
  if (Status status = catch_up(session, *table, subject, {left}); !status.ok()) return status;
  return table;
}

void close_and_log(const std::shared_ptr<Session>& session) {
  if (const Status status = session->close({}); !status.ok())
    session->log().warn("{}", to_string(status));
}

}  // namespace

Worker& Worker::operator=(Worker&& other) noexcept {
  const Worker old(std::exchange(session_, std::move(other.session_)));
  return *this;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a shared_ptr owns the session.
Worker::~Worker() {
  if (!session_) return;
  if (session_->is_inside()) {
    // Closing waits for the continuation or hook that is running now, so do it on another thread.
    std::thread(close_and_log, std::move(session_)).detach();
  } else if (std::uncaught_exceptions() > initial_exceptions_) {
    session_->abort("an exception ended it");
  } else {
    close_and_log(session_);
  }
}

int Worker::rank() const { return static_cast<int>(session_->roster().rank()); }

int Worker::size() const { return static_cast<int>(session_->roster().workers()); }

Result<Table> Worker::table(const TableDefinition& definition, CallOptions options) const {
  if (Status status = validate(definition); !status.ok()) return status;
  wire::Header request;
  *request.mutable_open_table() = to_wire(definition);
  auto table = open(session_, definition.name, request, options);
  if (!table.ok()) return table.status();
  return Table(session_, std::move(table).value());
}

Result<Table> Worker::replace_table(const TableDefinition& definition, CallOptions options) const
    try {
  AllWorkers all(*this, "replace_table", options);
  const Status flushed = flush(options).wait();
  all.barrier(flushed.ok() ? validate(definition) : flushed);
  all.run_on_leader([&] {
    wire::Header request;
    *request.mutable_replace_table() = to_wire(definition);
    query_scheduler(session_, fmt::format("replacing table {:?}", definition.name), request,
                    options, Call::Kind::after_writes)
        .value();
  });
  return table(definition, options);
} catch (const std::exception& error) {
  return failure_from(error);
}

Result<Table> Worker::find_table(std::string_view name, CallOptions options) const {
  if (Status status = validate_name("table", name); !status.ok()) return status;
  wire::Header request;
  request.set_find_table(std::string(name));
  auto table = open(session_, name, request, options);
  if (!table.ok()) return table.status();
  return Table(session_, std::move(table).value());
}

Result<std::vector<TableDefinition>> Worker::tables(CallOptions options) const {
  wire::Header request;
  request.mutable_list_tables();
  const auto reply = query_scheduler(session_, "listing tables", request, options);
  if (!reply.ok()) return reply.status();
  std::vector<TableDefinition> definitions;
  for (const wire::TableDefinition& message : reply.value().tables().definitions()) {
    auto definition = from_wire(message);
    if (!definition.ok()) return definition.status();
    definitions.push_back(std::move(definition).value());
  }
  return definitions;
}

const std::string& Worker::team() const { return *session_->settings().team; }

const std::string& Worker::name_space() const { return *session_->settings().name_space; }

Result<std::vector<std::string>> Worker::namespaces(CallOptions options) const {
  wire::Header request;
  request.mutable_list_namespaces();
  const auto reply = query_scheduler(session_, "listing namespaces", request, options);
  if (!reply.ok()) return reply.status();
  const auto& names = reply.value().namespaces().names();
  return std::vector(names.begin(), names.end());
}

Status Worker::drop_namespace(std::string_view name, CallOptions options) const {
  if (Status status = validate_name("namespace", name); !status.ok() && !name.empty())
    return status;
  wire::Header request;
  request.set_drop_namespace(std::string(name));
  return query_scheduler(session_, fmt::format("dropping namespace {:?}", name), request, options,
                         Call::Kind::after_writes)
      .status();
}

Result<std::vector<NodeId>> Worker::dead_nodes(CallOptions options) const {
  wire::Header request;
  request.mutable_list_dead();
  const auto reply = query_scheduler(session_, "listing dead nodes", request, options);
  if (!reply.ok()) return reply.status();
  std::vector<NodeId> nodes;
  for (const wire::NodeIds::NodeId& node : reply.value().dead().nodes())
    nodes.push_back({static_cast<Role>(node.role()), static_cast<int>(node.rank())});
  return nodes;
}

Slots::Slots(std::shared_ptr<SlotsMemory> memory)
    : memory_(std::move(memory)), values_(memory_->values()), dim_(memory_->dim()) {}

const std::atomic<std::int32_t>& Slots::status_word() const { return memory_->word(); }

Result<Slots> Worker::slots(std::size_t count, std::size_t dim) const {
  if (Status status = validate_dim(dim); !status.ok()) return within("slots", status);
  if (count > max_batch_keys) {
    return failure(Code::invalid_argument, "{} slots are more than the {} that a call can use",
                   count, max_batch_keys);
  }
  try {
    const bool share = (session_->shares_memory() || session_->shards()->may_share_later) &&
                       count * dim * sizeof(float) >= least_lent_bytes;
    auto memory = std::make_shared<SlotsMemory>(count, dim, share);
    if (share && memory->lendable().empty() && session_->shares_memory())
      session_->warn_of_private_slots();
    return Slots(std::move(memory));
  } catch (const std::bad_alloc&) {
    return failure(Code::out_of_memory, "out of memory for {} slots of dim {}", count, dim);
  }
}

Rpc Worker::flush(CallOptions options) const {
  const auto call = std::make_shared<ControlCall>(session_, Call::Kind::flush, "flush", options);
  call->label = {"flush"};
  return session_->submit(call);
}

Group Worker::world() const { return {session_, session_->world()}; }

Result<Group> Worker::group(std::vector<int> ranks) const {
  const auto invalid = [](const std::string& why) {
    return Status(Code::invalid_argument, "group: " + why);
  };
  if (size() == 0) return invalid("a standing cluster has no fixed workers");
  if (ranks.empty()) return invalid("the list of ranks is empty");
  std::set<int> seen;
  for (const int member : ranks) {
    if (member < 0 || member >= size())
      return invalid(fmt::format("there is no worker {} in a job of {}", member, size()));
    if (!seen.insert(member).second) return invalid(fmt::format("rank {} is listed twice", member));
  }
  if (!seen.contains(rank()))
    return invalid(fmt::format("this worker, {}, is not in the list", rank()));
  const auto group_rank =
      static_cast<std::uint32_t>(std::ranges::find(ranks, rank()) - ranks.begin());
  return Group(session_, std::make_shared<Communicator>(std::move(ranks), group_rank));
}

Result<Rpc> Worker::find(std::uint64_t id) const { return session_->find(id); }

void Worker::post(std::function<void()> task) const {
  session_->run_callback([session = session_, task = std::move(task)] { task(); });
}

Statistics Worker::statistics() const { return session_->statistics(); }

std::string Worker::metrics_address() const { return session_->metrics_address(); }

void Worker::abort(std::string_view reason) { session_->abort(reason); }

Status Worker::close(CallOptions options) { return session_->close(options); }

}  // namespace shardwire

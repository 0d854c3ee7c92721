#include "actors/requests/row_call.hpp"

#include "actors/runtime/waiting.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

using wire::Batch;

Status prepare(RowCall& call) try {
  if (Status status = call.check(); !status.ok()) return status;
  if (Status status = call.reserve(call.label.bytes + call.scratch_bytes); !status.ok())
    return status;
  const InterruptsOffOnLoop guard(session_of(call).loop());
  call.make_parts();
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

bool optimizes(Batch::Operation operation) {
  return operation == Batch::UPDATE || operation == Batch::UPDATE_AND_PULL;
}

}  // namespace

Rpc RowCall::start(const std::shared_ptr<RowCall>& call) {
  return session_of(*call).submit(call, prepare(*call));
}

Call::Kind RowCall::kind_of(Batch::Operation operation) {
  return operation == Batch::PULL || operation == Batch::PEEK ? Kind::read : Kind::write;
}

std::size_t RowCall::rows_per_chunk(std::size_t row_bytes) const {
  return std::clamp<std::size_t>(*owner().settings().chunk_bytes / row_bytes, 1, max_chunk_keys);
}

Status RowCall::check_operation(const OpenTable& table, Batch::Operation operation,
                                std::size_t keys) const {
  if (keys > max_batch_keys) {
    return failure(Code::invalid_argument, "{} keys are more than the {} that a call may have",
                   keys, max_batch_keys);
  }
  if (!table.is_synchronous() || !optimizes(operation)) return {};
  if (operation == Batch::UPDATE) return session_of(*this).check_fixed_workers();
  return {Code::invalid_argument, "the table is synchronous, so its rows change only at a step"};
}

void RowCall::warn_if_over_limit(OpenTable& table, std::size_t keys) const {
  const std::uint64_t limit = row_limit_of(table.definition).value_or(UINT64_MAX);
  if (keys <= limit || table.has_warned_of_batch_size.exchange(true)) return;
  session_of(*this).log().warn(
      "one call writes {} rows of table {:?}, which has room for {}, so it evicts rows of its own "
      "batch. Raise the limit",
      keys, table.definition.name, limit);
}

Batch RowCall::make_batch(OpenTable& table, Batch::Operation operation, bool narrow,
                          const BatchPlan& plan) {
  const std::size_t keys = plan.keys.size();
  Batch batch;
  batch.set_operation(operation);
  batch.set_routing_epoch(plan.shards->epoch);
  batch.set_narrow(narrow);
  if (operation == Batch::PULL && table.definition.evict) {  // For the steps that `Idle` counts.
    batch.set_rank(session_of(*this).cluster_rank());
    batch.set_write_number(table.write_number);
  }
  if (kind() == Kind::write && operation != Batch::ERASE && table.definition.evict)
    warn_if_over_limit(table, keys);
  // An empty update reaches no shard, so it must not advance the step count, which the shards save.
  if ((!optimizes(operation) && operation != Batch::ADD) || keys == 0) return batch;
  batch.set_rank(session_of(*this).cluster_rank());
  if (table.definition.evict || table.definition.dtype != Dtype::float32)
    batch.set_write_number(++table.write_number);
  if (operation == Batch::ADD) return batch;
  if (table.is_synchronous()) {
    staged_in_ = &table;
    if (const wire::Roster& roster = session_of(*this).roster(); roster.has_team())
      *batch.mutable_team() = roster.team();
  } else {
    batch.set_learning_rate(table.learning_rate);
    batch.set_step(++table.updates);
  }
  return batch;
}

}  // namespace shardwire

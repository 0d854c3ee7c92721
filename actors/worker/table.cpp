#include <shardwire/table.hpp>

#include "actors/worker/batch_call.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

using wire::Batch;

std::shared_ptr<ControlCall> table_call(const std::shared_ptr<Session>& session, Call::Kind kind,
                                        std::string_view verb, const OpenTable& table,
                                        CallOptions options) {
  return std::make_shared<ControlCall>(
      session, kind, fmt::format("{} of table {:?}", verb, table.definition.name), options);
}

}  // namespace

const TableDefinition& Table::definition() const { return table_->definition; }

Rpc Table::pull(std::span<const Key> keys, Rows<float> rows, const PullOptions& options) const {
  return BatchCall::start(session_, table_,
                          {.operation = options.create ? Batch::PULL : Batch::PEEK,
                           .keys = keys,
                           .output = std::move(rows),
                           .found = options.found,
                           .timeout = options.timeout,
                           .narrow = session_->narrows(options.wire)});
}

Rpc Table::put(std::span<const Key> keys, Rows<const float> rows, CallOptions options) const {
  return BatchCall::start(session_, table_,
                          {Batch::PUT, keys, std::move(rows), {}, {}, options.timeout});
}

Rpc Table::add(std::span<const Key> keys, Rows<const float> deltas, CallOptions options) const {
  return BatchCall::start(session_, table_,
                          {Batch::ADD, keys, std::move(deltas), {}, {}, options.timeout});
}

Rpc Table::update(std::span<const Key> keys, Rows<const float> gradients,
                  const WireOptions& options) const {
  return BatchCall::start(session_, table_,
                          {Batch::UPDATE,
                           keys,
                           std::move(gradients),
                           {},
                           {},
                           options.timeout,
                           session_->narrows(options.wire)});
}

Rpc Table::update_and_pull(std::span<const Key> keys, Rows<const float> gradients, Rows<float> rows,
                           const WireOptions& options) const {
  return BatchCall::start(session_, table_,
                          {Batch::UPDATE_AND_PULL,
                           keys,
                           std::move(gradients),
                           std::move(rows),
                           {},
                           options.timeout,
                           session_->narrows(options.wire)});
}

Rpc Table::erase(std::span<const Key> keys, CallOptions options) const {
  return BatchCall::start(session_, table_, {Batch::ERASE, keys, {}, {}, {}, options.timeout});
}

Rpc Table::clear(CallOptions options) const {
  const auto call = table_call(session_, Call::Kind::write, "clear", *table_, options);
  wire::Header request;
  request.set_stream(table_->id);
  request.mutable_clear_rows();
  call->ask_shards(request, session_->roster().shards_size());
  return session_->submit(call);
}

Result<std::uint64_t> Table::count(CallOptions options) const {
  const auto call = table_call(session_, Call::Kind::read, "count", *table_, options);
  wire::Header request;
  request.set_stream(table_->id);
  request.mutable_count_rows();
  call->ask_shards(request, session_->roster().shards_size());
  if (Status status = session_->run(call); !status.ok()) return status;
  std::uint64_t rows = 0;
  for (const wire::Header& reply : call->replies()) rows += reply.row_count();
  return rows;
}

Status Table::drop(CallOptions options) const {
  const auto call = table_call(session_, Call::Kind::after_writes, "drop", *table_, options);
  wire::Header request;
  request.set_drop_table(table_->id);
  call->ask_scheduler(request);
  return session_->run(call);
}

float Table::learning_rate() const { return table_->learning_rate; }

Status Table::set_learning_rate(float rate) const {
  Status status = validate_learning_rate(rate);
  if (status.ok()) table_->learning_rate = rate;
  return status;
}

}  // namespace shardwire

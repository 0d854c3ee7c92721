#include <shardwire/table.hpp>

#include <shardwire/starts.hpp>

#include "actors/requests/bag_call.hpp"
#include "actors/requests/batch_call.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

using wire::Batch;

template <class TableCall = ControlCall>
std::shared_ptr<TableCall> table_call(const std::shared_ptr<Session>& session, Call::Kind kind,
                                      std::string_view verb, const OpenTable& table,
                                      std::uint8_t priority, CallOptions options) {
  auto call = std::make_shared<TableCall>(
      session, kind, fmt::format("{} of table {:?}", verb, table.definition.name), options);
  call->label = {verb, table.definition.name};
  call->priority = priority;
  call->is_synchronous = table.is_synchronous();
  return call;
}

Rpc start_batch(const std::shared_ptr<Session>& session, const std::shared_ptr<OpenTable>& table,
                std::uint8_t priority, BatchArguments&& arguments) {
  return RowCall::start(make_recycled<BatchCall>(session, table, priority, std::move(arguments)));
}

class ScanCall final : public ControlCall {
 public:
  using ControlCall::ControlCall;

  void ask_for_rows(const Shards& shards, std::size_t shard, const OpenTable& table,
                    std::uint64_t position, bool with_state) {
    dim_ = table.definition.dim + (with_state ? optimizer_state_width(table.definition) : 0);
    wire::Header request;
    request.set_stream(table.id);
    with_state ? request.set_scan_with_state_from(position) : request.set_scan_from(position);
    ask_shard(request, shards, static_cast<std::uint32_t>(shard));
  }

  Status absorb(std::size_t part, Frame& reply) override {
    batch_ = {reply.parts[1].as<const Key>(), reply.parts[0].as<const float>()};
    if (batch_.rows.size() != batch_.keys.size() * dim_)
      return {Code::protocol_error, "a shard's reply has the wrong size"};
    label.bytes = reply.payload_bytes();
    return ControlCall::absorb(part, reply);
  }

  const RowBatch& batch() const { return batch_; }

 private:
  std::size_t dim_ = 0;
  RowBatch batch_;
};

}  // namespace

const TableDefinition& Table::definition() const { return table_->definition; }

Table Table::with_priority(std::uint8_t priority) const {
  Table handle = *this;
  handle.priority_ = priority;
  return handle;
}

Rpc Table::pull(std::span<const Key> keys, Rows<float> rows, const PullOptions& options) const {
  return start_batch(session_, table_, priority_,
                     {.operation = options.create ? Batch::PULL : Batch::PEEK,
                      .keys = keys,
                      .output = std::move(rows),
                      .found = options.found,
                      .timeout = options.timeout,
                      .narrow = session_->narrows(options.wire)});
}

Rpc Table::put(std::span<const Key> keys, Rows<const float> rows, CallOptions options) const {
  return start_batch(session_, table_, priority_,
                     {Batch::PUT, keys, std::move(rows), {}, {}, options.timeout});
}

Rpc Table::put_with_optimizer_state(std::span<const Key> keys, std::span<const float> rows,
                                    CallOptions options) const {
  if (is_any_adam(definition().optimizer) && table_->updates == 0 &&
      !table_->has_warned_of_step_count.exchange(true)) {
    session_->log().warn(
        "a put gives table {:?} Adam's moments but not its step count, so the next steps may be "
        "smaller than where the moments came from. Only a checkpoint keeps the count",
        definition().name);
  }
  return start_batch(session_, table_, priority_,
                     {Batch::PUT_WITH_STATE, keys, rows, {}, {}, options.timeout});
}

Rpc Table::add(std::span<const Key> keys, Rows<const float> deltas, CallOptions options) const {
  return start_batch(session_, table_, priority_,
                     {Batch::ADD, keys, std::move(deltas), {}, {}, options.timeout});
}

Rpc Table::update(std::span<const Key> keys, Rows<const float> gradients,
                  const WireOptions& options) const {
  const bool narrow = session_->narrows(options.wire);
  return start_batch(session_, table_, priority_,
                     {Batch::UPDATE, keys, std::move(gradients), {}, {}, options.timeout, narrow});
}

Rpc Table::pull_bags(const Bags& bags, std::span<float> vectors, const PullOptions& options) const {
  return RowCall::start(
      std::make_shared<BagCall>(session_, table_, priority_, bags, vectors, options));
}

Rpc Table::update_bags(const Bags& bags, std::span<const float> gradients,
                       const WireOptions& options) const {
  return RowCall::start(
      std::make_shared<BagCall>(session_, table_, priority_, bags, gradients, options));
}

Rpc Table::update_and_pull(std::span<const Key> keys, Rows<const float> gradients, Rows<float> rows,
                           const WireOptions& options) const {
  return start_batch(session_, table_, priority_,
                     {.operation = Batch::UPDATE_AND_PULL,
                      .keys = keys,
                      .input = std::move(gradients),
                      .output = std::move(rows),
                      .timeout = options.timeout,
                      .narrow = session_->narrows(options.wire)});
}

Rpc Table::erase(std::span<const Key> keys, CallOptions options) const {
  return start_batch(session_, table_, priority_,
                     {Batch::ERASE, keys, {}, {}, {}, options.timeout});
}

Rpc Table::clear(CallOptions options) const {
  const auto call = table_call(session_, Call::Kind::write, "clear", *table_, priority_, options);
  wire::Header request;
  request.set_stream(table_->id);
  request.mutable_clear_rows();
  call->ask_shards(request, session_->shards());
  return session_->submit(call);
}

detail::Started<std::uint64_t> detail::Starts::count(const Table& table, CallOptions options) {
  const auto call = table_call(table.session_, Call::Kind::read, "count", *table.table_,
                               table.priority_, options);
  wire::Header request;
  request.set_stream(table.table_->id);
  request.mutable_count_rows();
  call->ask_shards(request, table.session_->shards());
  return {table.session_->submit_blocking(call), [call] {
            std::uint64_t rows = 0;
            for (const wire::Header& reply : call->replies()) rows += reply.row_count();
            return rows;
          }};
}

Result<std::uint64_t> Table::count(CallOptions options) const {
  return detail::Starts::count(*this, options).wait();
}

Result<RowBatch> Table::scan(Cursor& cursor, CallOptions options) const {
  return next_batch(cursor, false, options);
}

Result<RowBatch> Table::scan_with_optimizer_state(Cursor& cursor, CallOptions options) const {
  return next_batch(cursor, true, options);
}

Result<RowBatch> Table::next_batch(Cursor& cursor, bool with_state, CallOptions options) const {
  if (!cursor.shards_) cursor.shards_ = session_->shards();
  const auto directory = std::static_pointer_cast<const ShardDirectory>(cursor.shards_);
  const std::size_t shards = directory->map.shards();
  if (cursor.done_ || cursor.shard_ >= shards) {
    cursor.done_ = true;
    return RowBatch();
  }
  const auto call =
      table_call<ScanCall>(session_, Call::Kind::read, "scan", *table_, priority_, options);
  call->ask_for_rows(directory, cursor.shard_, *table_, cursor.position_, with_state);
  if (Status status = session_->run(call); !status.ok()) return status;
  cursor.position_ = call->replies().front().scan_next();
  cursor.done_ = cursor.position_ == 0 && ++cursor.shard_ == shards;
  return call->batch();
}

Result<Mirror> Table::mirror(const MirrorOptions& options) const try {
  return start_mirror(session_->mirror_client(), session_->settings(), definition().name, options,
                      true);
} catch (const std::exception& error) {
  return within("mirror", failure_from(error));
}

Rpc detail::Starts::drop(const Table& table, CallOptions options) {
  const auto call = table_call(table.session_, Call::Kind::after_writes, "drop", *table.table_,
                               table.priority_, options);
  wire::Header request;
  request.set_drop_table(table.table_->id);
  call->ask_scheduler(request);
  return table.session_->submit_blocking(call);
}

Status Table::drop(CallOptions options) const {
  return detail::Starts::drop(*this, options).wait();
}

float Table::learning_rate() const { return table_->learning_rate; }

Status Table::set_learning_rate(float rate) const {
  Status status = validate_learning_rate(rate);
  if (status.ok()) table_->learning_rate = rate;
  return status;
}

}  // namespace shardwire

#include "actors/shard/row_requests.hpp"

#include <algorithm>

#include "actors/config/settings.hpp"
#include "actors/protocol/table_requests.hpp"
#include "storage/kernels/element_kernels.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

using wire::Batch;

Status malformed_request() {
  return {Code::protocol_error, "a shard received a malformed request"};
}

std::optional<Write::Kind> write_kind(Batch::Operation operation) {
  switch (operation) {
    case Batch::PUT:
      return Write::Kind::put;
    case Batch::PUT_WITH_STATE:
      return Write::Kind::put_with_state;
    case Batch::ADD:
      return Write::Kind::add;
    case Batch::UPDATE:
    case Batch::UPDATE_AND_PULL:
      return Write::Kind::update;
    case Batch::ERASE:
      return Write::Kind::erase;
    default:
      return std::nullopt;
  }
}

/// The number of rows from the first slot to the last, or 0 unless the slots strictly increase.
std::size_t rows_spanned(std::span<const std::uint32_t> slots) {
  const bool rise = std::ranges::adjacent_find(slots, std::greater_equal()) == slots.end();
  return rise ? std::size_t{slots.back()} - slots.front() + 1 : 0;
}

Status stage(TableShard& table, const Write& update) {
  if (table.definition.max_rows_per_shard != 0) {  // Hit the limit now, not at the step.
    if (Status made = table.rows->create(update.keys); !made.ok()) return made;
  }
  return table.staged.add(update.step.rank, table.definition.dim, update);
}

Status run_write(TableShard& table, const Write& write, Read after, Frame& reply) {
  const bool updates = write.kind == Write::Kind::update;
  const bool is_staged = updates && table.definition.consistency == Consistency::synchronous;
  if (is_staged && !after.rows.empty()) return malformed_request();
  if (Status status = is_staged ? stage(table, write) : table.rows->apply(write, after);
      !status.ok())
    return status;
  const bool is_not_finite = is_staged ? table.staged.had_non_finite_values(write.step.rank)
                                       : updates && table.rows->had_non_finite_values();
  try {
    if (is_not_finite) {
      reply.header.set_not_finite(table.definition.name);
    } else if (table.rows->take_clamped()) {
      reply.header.set_clamped(table.definition.name);
    }
  } catch (const std::bad_alloc&) {
    return {};  // The write has been applied, so it must not fail now.
  }
  return {};
}

/// Advances the steps that `Idle` counts. A synchronous table's advance in `SlicedStep`.
void count_write(TableShard& table, const Batch& batch) {
  Evictor* const evictor = table.rows->evictor();
  // A worker of protocol revision 1 sends only `step`.
  const std::uint64_t number = batch.write_number() != 0 ? batch.write_number() : batch.step();
  if (evictor != nullptr && number != 0 &&
      table.definition.consistency == Consistency::asynchronous)
    evictor->pass_steps(table.write_clock.note(batch.rank(), number));
}

Status run_batch(TableShard& shard, const Request& request, Frame& reply) {
  RowTable& table = *shard.rows;
  const auto& [header, parts, loan] = request.frame;
  const Batch& batch = header.batch();
  const auto keys = parts[0].span_of<const Key>();
  const auto values = parts[1].span_of<const float>();
  const auto slots = parts[2].span_of<const std::uint32_t>();
  const std::size_t one_row = width_of(batch, shard.definition) * sizeof(float);
  const std::size_t row_bytes = keys.size() * one_row;
  const std::size_t window_bytes = slots.empty() ? row_bytes : rows_spanned(slots) * one_row;
  const std::optional<Write::Kind> kind = write_kind(batch.operation());
  const bool takes_rows = kind && kind != Write::Kind::erase;
  const bool gives_rows = returns_rows(batch.operation());
  const auto fits = [&](std::size_t size) { return size == row_bytes || size == window_bytes; };
  if (!Batch::Operation_IsValid(batch.operation()) ||
      (!slots.empty() && (slots.size() != keys.size() || window_bytes == 0)) ||
      !(takes_rows ? fits(parts[1].size()) : parts[1].empty()) ||
      (gives_rows && row_bytes > max_part_bytes)) {
    return malformed_request();
  }
  const auto slots_in = [&](std::size_t size) {
    return size == row_bytes ? nullptr : slots.data();
  };

  MutableBytes rows;
  if (gives_rows) rows = fits(loan.size()) ? loan : allocate_bytes(row_bytes);
  Read read{rows.span_of<float>(), {}, slots_in(rows.size())};
  reply.parts[0] = std::move(rows);
  const auto make_room_for_flags = [&] {
    if (!batch.report_found()) return;
    MutableBytes found = allocate_bytes(keys.size());
    read.found = found.span_of<std::uint8_t>();
    reply.parts[1] = std::move(found);
  };
  // A repeated request may reread rows, but not change or create them. A peek does neither anyway.
  if (request.earlier_reply && gives_rows && batch.operation() != Batch::PEEK) {
    reply.parts[1] = request.earlier_reply->parts[1];
    if (reply.parts[1].empty()) make_room_for_flags();
    return table.preview(keys, read);
  }
  if (kind) {
    const Step step{batch.learning_rate(),
                    kind == Write::Kind::add ? batch.write_number() : batch.step(), batch.rank()};
    const Write write{*kind, keys, values, step, slots_in(parts[1].size())};
    return run_write(shard, write, read, reply);
  }
  make_room_for_flags();
  return table.pull(keys, batch.operation() == Batch::PULL, read);
}

Status run_bags(TableShard& table, const Request& request, Frame& reply) {
  const auto& [keys, vectors, entries] = request.frame.parts;
  const Batch& batch = request.frame.header.batch();
  const std::size_t dim = table.definition.dim;
  const std::size_t key_count = keys.size() / sizeof(Key);
  const std::size_t vector_floats = batch.bags().count() * dim;
  const auto bags = read_bags(batch.bags(), entries, key_count);
  const bool updates = batch.operation() == Batch::UPDATE;
  if (!bags || (!updates && write_kind(batch.operation())) ||
      vectors.size() != (updates ? vector_floats * sizeof(float) : 0) ||
      std::max(key_count * dim, vector_floats) * sizeof(float) > max_part_bytes) {
    return malformed_request();
  }
  const View<float> made = allocate<float>(updates ? key_count * dim : vector_floats);
  Request by_rows{request.from, {request.frame.header, {keys}}, request.earlier_reply};
  if (updates) {
    std::ranges::fill(made.span(), 0.0F);
    spread_to_rows(*bags, dim, vectors.span_of<const float>().data(), made.data());
    by_rows.frame.parts[1] = made.as<const std::byte>();
  }
  Status status = run_batch(table, by_rows, reply);
  if (status.ok() && !updates) {
    pool_rows(*bags, dim, reply.parts[0].span_of<const float>().data(), made.data());
    reply.parts[0] = made.as<const std::byte>();
  }
  return status;
}

Status run_wide_batch(TableShard& table, const Request& request, Frame& reply) {
  return request.frame.header.batch().has_bags() ? run_bags(table, request, reply)
                                                 : run_batch(table, request, reply);
}

Status run_narrow_batch(TableShard& table, const Request& request, Frame& reply) {
  const auto& [keys, halves, entries] = request.frame.parts;
  const Batch& batch = request.frame.header.batch();
  const std::size_t count =
      (batch.has_bags() ? batch.bags().count() : keys.size() / sizeof(Key)) * table.definition.dim;
  if ((!entries.empty() && !batch.has_bags()) || count * sizeof(float) > max_part_bytes)
    return malformed_request();
  const View<float> values = allocate<float>(halves.size() / sizeof(BFloat16));
  widen(Type::bfloat16, halves.data(), values.data(), values.size());
  MutableBytes narrowed = allocate_bytes(count * sizeof(BFloat16));  // Before any row changes.

  const Request widened{request.from,
                        {request.frame.header, {keys, values.as<const std::byte>(), entries}},
                        request.earlier_reply};
  Status status = run_wide_batch(table, widened, reply);
  if (status.ok() && !reply.parts[0].empty()) {
    narrow(Type::bfloat16, reply.parts[0].span_of<const float>().data(), narrowed.data(), count);
    reply.parts[0] = std::move(narrowed);
  }
  return status;
}

Status run_scan(RowTable& table, ScanPosition position, bool with_state, const PartitionSet* scope,
                Frame& reply) {
  if (position >= table.partitioner().end()) return malformed_request();
  RowBatch batch = table.scan(position, with_state, scope);
  reply.parts[0] = std::move(batch.rows).as<const std::byte>();
  reply.parts[1] = std::move(batch.keys).as<const std::byte>();
  reply.header.set_scan_next(position == table.partitioner().end() ? 0 : position);
  return {};
}

}  // namespace

std::size_t bytes_of(const Batch& batch, std::size_t keys, const TableDefinition& table) {
  std::size_t rows = batch.operation() == Batch::UPDATE_AND_PULL ? 2 : 1;
  if (batch.operation() == Batch::ERASE) rows = 0;
  rows *= batch.has_bags() ? batch.bags().count() : keys;
  return (keys * sizeof(Key)) +
         (rows * width_of(batch, table) * (batch.narrow() ? sizeof(BFloat16) : sizeof(float)));
}

Status serve_rows(TableShard& table, const Request& request, const PartitionSet* scope,
                  Frame& reply) {
  const wire::Header& header = request.frame.header;
  if (header.has_count_rows()) {
    reply.header.set_row_count(scope == nullptr ? table.rows->size() : table.rows->size_of(*scope));
    return {};
  }
  if (header.has_scan_from()) return run_scan(*table.rows, header.scan_from(), false, scope, reply);
  if (header.has_scan_with_state_from())
    return run_scan(*table.rows, header.scan_with_state_from(), true, scope, reply);
  const Batch& batch = header.batch();
  if (!header.has_batch() || batch.rank() >= max_workers) return malformed_request();
  if (batch.has_team() && table.is_staged_by_others(batch.team()))
    return {Code::conflict,
            "another team has staged updates of this synchronous table, and only one team at a "
            "time can train it"};
  if (batch.step() != 0 && counts_steps(table.definition)) {
    if (table.steps.size() <= batch.rank()) table.steps.resize(batch.rank() + 1);
    std::uint64_t& count = table.steps[batch.rank()];
    if (!request.earlier_reply) count = std::max(batch.step(), batch.is_rerouted() ? count : 0);
  }
  if (!request.earlier_reply) count_write(table, batch);
  return batch.narrow() ? run_narrow_batch(table, request, reply)
                        : run_wide_batch(table, request, reply);
}

}  // namespace shardwire

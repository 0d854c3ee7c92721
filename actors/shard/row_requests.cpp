#include "actors/shard/row_requests.hpp"

#include <algorithm>

#include "actors/settings.hpp"
#include "storage/definition.hpp"
#include "storage/element_kernels.hpp"

namespace shardwire {
namespace {

using wire::Batch;

std::optional<Write::Kind> write_kind(Batch::Operation operation) {
  switch (operation) {
    case Batch::PUT:
      return Write::Kind::put;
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

/// From the first slot to the last, or 0 unless they rise.
std::size_t rows_spanned(std::span<const std::uint32_t> slots) {
  const bool rise = std::ranges::adjacent_find(slots, std::greater_equal()) == slots.end();
  return rise ? std::size_t{slots.back()} - slots.front() + 1 : 0;
}

Status run_batch(RowTable& table, const Request& request, Frame& reply) {
  const auto& [header, parts, loan] = request.frame;
  const Batch& batch = header.batch();
  const auto keys = parts[0].span_of<const Key>();
  const auto values = parts[1].span_of<const float>();
  const auto slots = parts[2].span_of<const std::uint32_t>();
  const std::size_t one_row = table.definition().dim * sizeof(float);
  const std::size_t row_bytes = keys.size() * one_row;
  const std::size_t window_bytes = slots.empty() ? row_bytes : rows_spanned(slots) * one_row;
  const std::optional<Write::Kind> kind = write_kind(batch.operation());
  const bool takes_rows = kind && kind != Write::Kind::erase;
  const bool gives_rows = !kind || batch.operation() == Batch::UPDATE_AND_PULL;
  const auto fits = [&](std::size_t size) { return size == row_bytes || size == window_bytes; };
  if (!Batch::Operation_IsValid(batch.operation()) ||
      (!slots.empty() && (slots.size() != keys.size() || window_bytes == 0)) ||
      !(takes_rows ? fits(parts[1].size()) : parts[1].empty()) ||
      (gives_rows && row_bytes > max_part_bytes)) {
    return nonsense();
  }
  const auto slots_in = [&](std::size_t size) {
    return size == row_bytes ? nullptr : slots.data();
  };

  MutableBytes rows;
  if (gives_rows) rows = fits(loan.size()) ? loan : allocate_bytes(row_bytes);
  Read read{rows.span_of<float>(), {}, slots_in(rows.size())};
  reply.parts[0] = std::move(rows);
  // Rows may be read again, but not changed or created again. A peek does neither anyway.
  if (request.earlier_reply && gives_rows && batch.operation() != Batch::PEEK) {
    reply.parts[1] = request.earlier_reply->parts[1];
    return table.preview(keys, read);
  }
  if (kind) {
    const Step step{batch.learning_rate(), batch.step()};
    return table.apply({*kind, keys, values, step, slots_in(parts[1].size())}, read);
  }
  if (batch.report_found()) {
    MutableBytes found = allocate_bytes(keys.size());
    read.found = found.span_of<std::uint8_t>();
    reply.parts[1] = std::move(found);
  }
  return table.pull(keys, batch.operation() == Batch::PULL, read);
}

Status run_narrow_batch(RowTable& table, const Request& request, Frame& reply) {
  const auto& [keys, halves, slots] = request.frame.parts;
  const std::size_t count = keys.size() / sizeof(Key) * table.definition().dim;
  if (!slots.empty() || count * sizeof(float) > max_part_bytes) return nonsense();
  const View<float> values = allocate<float>(halves.size() / sizeof(BFloat16));
  widen(Type::bfloat16, halves.data(), values.data(), values.size());
  MutableBytes narrowed = allocate_bytes(count * sizeof(BFloat16));  // Before any row changes.

  const Request widened{request.from,
                        {request.frame.header, {keys, values.as<const std::byte>()}},
                        request.earlier_reply};
  Status status = run_batch(table, widened, reply);
  if (status.ok() && !reply.parts[0].empty()) {
    narrow(Type::bfloat16, reply.parts[0].span_of<const float>().data(), narrowed.data(), count);
    reply.parts[0] = std::move(narrowed);
  }
  return status;
}

Status run_scan(RowTable& table, Place place, Frame& reply) {
  if (place >= table.partitioner().end()) return nonsense();
  RowBatch batch = table.scan(place);
  reply.parts[0] = std::move(batch.rows).as<const std::byte>();
  reply.parts[1] = std::move(batch.keys).as<const std::byte>();
  reply.header.set_scan_next(place == table.partitioner().end() ? 0 : place);
  return {};
}

}  // namespace

Status nonsense() { return {Code::protocol_error, "a shard cannot make sense of the request"}; }

std::size_t bytes_of(const Batch& batch, std::size_t keys, std::size_t dim) {
  std::size_t rows = batch.operation() == Batch::UPDATE_AND_PULL ? 2 : 1;
  if (batch.operation() == Batch::ERASE) rows = 0;
  return keys * (sizeof(Key) + (rows * dim * (batch.narrow() ? sizeof(BFloat16) : sizeof(float))));
}

Status serve_rows(HeldTable& table, const Request& request, Frame& reply) {
  const wire::Header& header = request.frame.header;
  if (header.has_count_rows()) {
    reply.header.set_row_count(table.rows->size());
    return {};
  }
  if (header.has_scan_from()) return run_scan(*table.rows, header.scan_from(), reply);
  const Batch& batch = header.batch();
  if (!header.has_batch() || batch.rank() >= max_workers) return nonsense();
  if (batch.step() != 0 && counts_steps(table.definition.optimizer)) {
    if (table.steps.size() <= batch.rank()) table.steps.resize(batch.rank() + 1);
    if (!request.earlier_reply) table.steps[batch.rank()] = batch.step();
  }
  return batch.narrow() ? run_narrow_batch(*table.rows, request, reply)
                        : run_batch(*table.rows, request, reply);
}

}  // namespace shardwire

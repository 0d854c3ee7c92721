#include "actors/requests/planned_call.hpp"

#include "actors/requests/batch_rows.hpp"
#include "actors/worker/session.hpp"
#include "storage/kernels/element_kernels.hpp"

namespace shardwire {

PlannedCall::PlannedCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
                         std::uint8_t call_priority, wire::Batch::Operation operation,
                         BatchPlan plan, View<float> rows)
    : RowCall(std::move(session), kind_of(operation), std::nullopt),
      table_(std::move(table)),
      operation_(operation),
      narrow_(session_of(*this).narrows(std::nullopt)),
      plan_(std::move(plan)),
      rows_(std::move(rows)) {
  label = {writes() ? "update" : "pull", table_->definition.name};
  priority = call_priority;
  is_synchronous = table_->is_synchronous();
}

View<float> PlannedCall::allocate_rows(const Session& session, std::size_t floats) {
  const std::size_t bytes = floats * sizeof(float);
  MutableBytes room;
  if (bytes >= least_lent_bytes && session.shares_memory()) room = session.pool().take(bytes);
  return room.empty() ? allocate<float>(floats) : std::move(room).as<float>();
}

std::string PlannedCall::subject() const {
  return fmt::format("{} table {:?}", writes() ? "update of" : "pull from",
                     table_->definition.name);
}

Status PlannedCall::check() {
  label.bytes = plan_.keys.span().size_bytes() + rows_.span().size_bytes();
  scratch_bytes = overhead_for(plan_.keys.size(), label.bytes);
  return check_operation(*table_, operation_, plan_.keys.size());
}

void PlannedCall::make_parts() {
  const std::size_t dim = table_->definition.dim;
  const wire::Batch batch = make_batch(*table_, operation_, narrow_, plan_);
  const std::size_t chunk_rows = rows_per_chunk(dim * sizeof(float));
  plan_.for_each_chunk(chunk_rows, [&](std::size_t shard, std::size_t first, std::size_t count) {
    const View<float> rows = rows_.slice(first * dim, count * dim);
    chunks_.emplace_back(first * dim, count * dim);
    Outgoing& request = add_part(shard);
    request.bytes = count * (sizeof(Key) + (dim * sizeof(float)));
    request.frame.header.set_stream(table_->id);
    *request.frame.header.mutable_batch() = batch;
    request.frame.parts[0] = plan_.keys.slice(first, count).as<const std::byte>();
    if (writes()) {
      request.frame.parts[1] = rows.as<const std::byte>();
      if (narrow_) request.finish = narrowing_of(request.frame);
    } else if (!narrow_ && rows.span().size_bytes() >= least_lent_bytes) {
      request.frame.loan = rows.as<std::byte>();
    }
  });
}

Status PlannedCall::absorb(std::size_t part, Frame& reply) {
  if (writes()) return {};
  // A former primary may still write to the memory that it was lent.
  if (const Segment* lent = Segment::of(rows_); lent != nullptr && lent->is_unreusable()) {
    const Status copied =
        status_of_running([&] { rows_ = copy_of(std::as_bytes(rows_.span())).as<float>(); });
    if (!copied.ok()) return copied;
  }
  const std::span<float> rows = rows_.span().subspan(chunks_[part].first, chunks_[part].second);
  const Bytes& received = reply.parts[0];
  if (received.size() != rows.size() * (narrow_ ? sizeof(BFloat16) : sizeof(float)))
    return {Code::protocol_error, "a shard's reply has the wrong size"};
  if (narrow_) {
    widen(Type::bfloat16, received.data(), rows.data(), rows.size());
  } else if (received.data() != std::as_bytes(rows).data()) {
    std::ranges::copy(received.span(), std::as_writable_bytes(rows).data());
  }
  return {};
}

void PlannedCall::conclude(const Status& status) {
  plan_ = {};
  if (writes() || !status.ok()) rows_ = {};
}

}  // namespace shardwire

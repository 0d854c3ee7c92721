#include "actors/shard/shard_actor.hpp"

#include <algorithm>

#include "actors/addresses.hpp"
#include "proto/failure.hpp"
#include "storage/definition.hpp"
#include "storage/element_kernels.hpp"

namespace shardwire {
namespace {

using Body = wire::Header::BodyCase;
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

Status nonsense() { return {Code::protocol_error, "a shard cannot make sense of the request"}; }

}  // namespace

ShardActor::ShardActor(Context context, const ShardPlace& place, std::shared_ptr<Report> report)
    : Actor(std::move(context)),
      report_(std::move(report)),
      endpoint_(loop(), *settings().token, self()) {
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
  scheduler_ =
      endpoint_.connect(place.scheduler, "the scheduler", Lifeline::Patience::listener_may_be_late);
  endpoint_.request(scheduler_, std::move(request));
}

void ShardActor::on(Request& request) {
  const wire::Header& header = request.frame.header;
  if (request.from.peer == scheduler_ && header.has_shutdown()) {
    endpoint_.reply(request.from);
    // It ends when the scheduler has hung up, and so is known to have this reply.
    verdict_ = header.shutdown().has_cause()
                   ? within("the job failed", from_wire(header.shutdown().cause()))
                   : Status();
    return;
  }
  Frame reply;
  if (const Status status = serve(request, reply); status.ok()) {
    endpoint_.reply(request.from, std::move(reply));
  } else {
    endpoint_.reply(request.from,
                    Status(status.code(), status.message(), request.earlier_reply != nullptr));
  }
}

// The only request that a shard makes is to join.
void ShardActor::on(Reply& reply) {
  if (!reply.status.ok()) return end(reply.status);
  const wire::Roster& roster = reply.frame.header.roster();
  partitions_ = std::min(roster.partitions(), max_partitions);
  routing_epoch_ = roster.routing_epoch();
  log().info("joined as server {}, with a shard at {}", roster.rank(), to_string(report_->address));
}

void ShardActor::on(PeerLost& lost) {
  if (lost.peer == scheduler_) end(verdict_.value_or(lost.cause));
}

void ShardActor::on(Stop& stop) { end(stop.cause); }

// Nothing allocates once rows have changed, so a failure means that this attempt did nothing.
Status ShardActor::serve(const Request& request, Frame& reply) try {
  if (request.from.peer == scheduler_) return obey_scheduler(request.frame.header);
  return answer_worker(request, reply);
} catch (const std::bad_alloc& error) {
  return failure_from(error);
}

Status ShardActor::obey_scheduler(const wire::Header& header) {
  if (header.has_fence_worker()) {
    if (const auto worker = endpoint_.find_incarnation(header.fence_worker())) {
      endpoint_.expel(*worker, {Code::refused, "this worker was declared dead"});
    }
    return {};
  }
  if (header.has_drop_table()) {
    tables_.erase(header.drop_table());
    return {};
  }
  if (!header.has_create_table() || partitions_ == 0) return nonsense();
  auto definition = from_wire(header.create_table().definition());
  if (!definition.ok()) return definition.status();
  tables_.try_emplace(header.create_table().id(), std::move(definition).value(), partitions_);
  return {};
}

Status ShardActor::answer_worker(const Request& request, Frame& reply) {
  const wire::Header& header = request.frame.header;
  if (header.has_ping()) return {};
  const auto found = tables_.find(header.stream());
  if (found == tables_.end()) return {Code::not_found, "the table was dropped"};
  RowTable& table = found->second;

  switch (header.body_case()) {
    case Body::kBatch:
      return header.batch().narrow() ? run_narrow_batch(table, request, reply)
                                     : run_batch(table, request, reply);
    case Body::kCountRows:
      reply.header.set_row_count(table.size());
      return {};
    case Body::kClearRows:
      table = RowTable(table.definition(), partitions_);
      return {};
    default:
      return nonsense();
  }
}

Status ShardActor::run_narrow_batch(RowTable& table, const Request& request, Frame& reply) const {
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

Status ShardActor::run_batch(RowTable& table, const Request& request, Frame& reply) const {
  const auto& [header, parts, loan] = request.frame;
  const Batch& batch = header.batch();
  if (batch.routing_epoch() != routing_epoch_) {
    return failure(Code::wrong_shard, "the request has routing epoch {}, but the job is at {}",
                   batch.routing_epoch(), routing_epoch_);
  }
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

void ShardActor::end(const Status& outcome) {
  endpoint_.close({Code::closed, "the shard has stopped"});
  report_->end(outcome);
}

}  // namespace shardwire

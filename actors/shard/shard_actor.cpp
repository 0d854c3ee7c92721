#include "actors/shard/shard_actor.hpp"

#include <algorithm>

#include "actors/addresses.hpp"
#include "proto/failure.hpp"
#include "storage/definition.hpp"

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
  if (Address& furthest = offer.back(); furthest.scheme != "shm") {
    if (!place.advertise.host.empty()) furthest.host = place.advertise.host;
    if (place.advertise.port != 0) furthest.port = place.advertise.port;
  }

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
  Result<Frame> answer = serve(request);
  if (answer.ok()) {
    endpoint_.reply(request.from, std::move(answer.value()));
  } else {
    const Status& status = answer.status();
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
Result<Frame> ShardActor::serve(Request& request) try {
  if (request.from.peer == scheduler_) return answer_scheduler(request.frame.header);
  return answer_worker(request);
} catch (const std::bad_alloc& error) {
  return failure_from(error);
}

Result<Frame> ShardActor::answer_scheduler(const wire::Header& header) {
  if (header.has_fence_worker()) {
    if (const auto worker = endpoint_.find_incarnation(header.fence_worker())) {
      endpoint_.expel(*worker, {Code::refused, "this worker was declared dead"});
    }
    return Frame();
  }
  if (header.has_drop_table()) {
    tables_.erase(header.drop_table());
    return Frame();
  }
  if (!header.has_create_table() || partitions_ == 0) return nonsense();
  auto definition = from_wire(header.create_table().definition());
  if (!definition.ok()) return definition.status();
  tables_.try_emplace(header.create_table().id(), std::move(definition).value(), partitions_);
  return Frame();
}

Result<Frame> ShardActor::answer_worker(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_ping()) return Frame();
  const auto found = tables_.find(header.stream());
  if (found == tables_.end()) return Status(Code::not_found, "the table was dropped");
  RowTable& table = found->second;

  Frame reply;
  switch (header.body_case()) {
    case Body::kBatch:
      return run_batch(table, request.frame, request.earlier_reply.get());
    case Body::kCountRows:
      reply.header.set_row_count(table.size());
      return reply;
    case Body::kClearRows:
      table = RowTable(table.definition(), partitions_);
      return reply;
    default:
      return nonsense();
  }
}

Result<Frame> ShardActor::run_batch(RowTable& table, const Frame& request,
                                    const Frame* earlier_reply) const {
  const Batch& batch = request.header.batch();
  if (batch.routing_epoch() != routing_epoch_) {
    return failure(Code::wrong_shard, "the request has routing epoch {}, but the job is at {}",
                   batch.routing_epoch(), routing_epoch_);
  }
  const auto keys = request.parts[0].as<const Key>();
  const auto values = request.parts[1].as<const float>();
  const auto slots = request.parts[2].as<const std::uint32_t>();
  const std::size_t one_row = table.definition().dim * sizeof(float);
  const std::size_t row_bytes = keys.size() * one_row;
  const std::size_t window_bytes = slots.empty() ? row_bytes : rows_spanned(slots.span()) * one_row;
  const std::optional<Write::Kind> kind = write_kind(batch.operation());
  const bool takes_rows = kind && kind != Write::Kind::erase;
  const bool gives_rows = !kind || batch.operation() == Batch::UPDATE_AND_PULL;
  const auto fits = [&](std::size_t size) { return size == row_bytes || size == window_bytes; };
  if (!Batch::Operation_IsValid(batch.operation()) ||
      (!slots.empty() && (slots.size() != keys.size() || window_bytes == 0)) ||
      !(takes_rows ? fits(request.parts[1].size()) : request.parts[1].empty()) ||
      (gives_rows && row_bytes > max_part_bytes)) {
    return nonsense();
  }
  const auto slots_in = [&](std::size_t size) {
    return size == row_bytes ? nullptr : slots.data();
  };

  MutableBytes rows;
  if (gives_rows) rows = fits(request.loan.size()) ? request.loan : allocate_bytes(row_bytes);
  Read read{rows.as<float>().span(), {}, slots_in(rows.size())};
  // Rows may be read again, but not changed or created again. A peek does neither anyway.
  if (earlier_reply != nullptr && gives_rows && batch.operation() != Batch::PEEK) {
    if (Status status = table.preview(keys.span(), read); !status.ok()) return status;
    return Frame{.parts = {rows, earlier_reply->parts[1], {}}};
  }
  const auto found = allocate<std::uint8_t>(batch.report_found() && !kind ? keys.size() : 0);
  read.found = found.span();
  Status status = kind ? table.apply({*kind,
                                      keys.span(),
                                      values.span(),
                                      {batch.learning_rate(), batch.step()},
                                      slots_in(request.parts[1].size())},
                                     read)
                       : table.pull(keys.span(), batch.operation() == Batch::PULL, read);
  if (!status.ok()) return status;
  return Frame{.parts = {rows, found.as<const std::byte>(), {}}};
}

void ShardActor::end(const Status& outcome) {
  endpoint_.close({Code::closed, "the shard has stopped"});
  report_->end(outcome);
}

}  // namespace shardwire

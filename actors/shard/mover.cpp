#include "actors/shard/mover.hpp"

#include "actors/protocol/streams.hpp"
#include "actors/protocol/table_requests.hpp"
#include "actors/shard/moved_rows.hpp"

namespace shardwire {
namespace {

Status move_has_ended() { return {Code::cancelled, "the move has ended"}; }

}  // namespace

void Mover::start(std::uint64_t routing_epoch, const wire::Units* own_units) {
  owned_since_ = routing_epoch;
  if (own_units == nullptr) return;
  const UnitSet& owned = state_.owned.emplace(state_.partitions, *own_units);
  for (auto& [id, table] : state_.tables) {
    if (!table.rows) continue;
    table.own_partitions = &owned.of(table.definition);
    table.rows->set_share(*table.own_partitions);
  }
  erase_foreign_rows([] {});
}

bool Mover::holds_back(const Request& request) const {
  const std::uint64_t stream = request.from.stream;
  if (move_ == 0 || stream < first_table_stream || stream >= first_record_stream) return false;
  return (sender_ && sender_->is_sealed()) || routing_epoch_of(request.frame.header) >= next_epoch_;
}

Status Mover::check_routing(const wire::Header& request) const {
  // A worker of protocol revision 1 gives an epoch only with a batch.
  const bool has_epoch = request.has_batch() || request.has_scope();
  const std::uint64_t epoch = has_epoch ? routing_epoch_of(request) : first_routing_epoch;
  if (epoch >= owned_since_) return {};
  return failure(Code::wrong_shard, "the request has routing epoch {}, but the job is at {}", epoch,
                 owned_since_);
}

void Mover::serve(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_send_rows()) return send_rows(request.from, header.send_rows());
  if (header.has_seal_move()) return seal(request.from);
  if (header.has_end_move()) return end(request.from, header.end_move());
  Frame reply;
  if (header.has_expect_rows()) begin(header.expect_rows());
  if (header.has_measure_tables()) reply.header.set_table_bytes(table_bytes());
  if (header.has_check_room()) state_.memory->check_capacity(header.check_room());
  replies_.reply(request.from, std::move(reply));
}

std::uint64_t Mover::table_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [id, table] : state_.tables)
    bytes += table.own_rows() * least_bytes_per_row(table.definition);
  return bytes;
}

void Mover::begin(const wire::Move& move) {
  if (is_moving() || move.id() == 0 || move.id() >= first_move_stream)
    fail(Code::protocol_error, "that move cannot begin");
  for (const auto& [id, table] : state_.tables) {
    if (table.is_loading || table.has_partial_load) fail(Code::busy, "a load has not ended");
    if (!table.rows) within(fmt::format("table {:?}", table.definition.name), rows_lost()).value();
  }
  const UnitSet& owned = *(state_.owned = UnitSet(state_.partitions, move.own_units()));
  for (auto& [id, table] : state_.tables) table.own_partitions = &owned.of(table.definition);
  move_ = move.id();
  next_epoch_ = move.routing_epoch();
}

void Mover::send_rows(const ReturnAddress& from, const wire::Move& move) {
  begin(move);
  sender_ = std::make_shared<RowSender>(host_.context, host_.endpoint, state_, evictions_,
                                        host_.peer_for(move.target()), move);
  sender_->copy([this, from](const Status& status) {
    Frame reply;
    reply.header.set_units_taken(sender_->units_taken());
    replies_.reply(from, status, std::move(reply));
  });
}

void Mover::seal(const ReturnAddress& from) {
  if (!sender_ || !sender_->has_caught_up()) fail(Code::protocol_error, "no move is ready to end");
  for (const auto& [id, table] : state_.tables) {
    if (table.is_busy()) fail(Code::busy, "table {:?} is being cleared", table.definition.name);
  }
  sender_->seal([this, from](const Status& status) {
    Frame reply;
    reply.header.set_row_count(sender_->rows());
    replies_.reply(from, status, std::move(reply));
    if (!status.ok()) resume_();
  });
}

void Mover::receive(const Request& request) {
  if (move_ == 0 || request.from.stream != (first_move_stream | move_)) move_has_ended().value();
  const auto found = state_.tables.find(request.frame.header.moved_rows().table());
  if (found != state_.tables.end()) {
    TableShard& table = found->second;
    evictions_.set_time(table);
    const Status status = status_of_running([&] { take_moved_rows(table, request.frame); });
    table.rows->set_share(*table.own_partitions);
    within(fmt::format("table {:?}", table.definition.name), status).value();
    recorder_.note_moved(request.frame);
  } else if (request.frame.header.moved_rows().table() != 0) {
    fail(Code::protocol_error, "a shard received rows of an unknown table");
  }
  replies_.reply(request.from);
}

void Mover::end(const ReturnAddress& from, const wire::EndMove& outcome) {
  if (sender_) sender_->stop(move_has_ended());
  sender_ = nullptr;
  const UnitSet& owned = *(state_.owned = UnitSet(state_.partitions, outcome.own_units()));
  const bool took_part = std::exchange(move_, 0) != 0;
  if (took_part && outcome.routing_epoch() != 0) owned_since_ = outcome.routing_epoch();
  resume_();
  // A shard without partitions is told of no more changes to the tables, so it keeps none.
  if (outcome.own_units().units().empty()) {
    while (!state_.tables.empty()) {
      auto entry = state_.tables.extract(state_.tables.begin());
      recorder_.note_table(entry.key());
      disposal_.free(std::move(entry.mapped().rows), std::move(entry.mapped().staged));
    }
  }
  for (auto& [id, table] : state_.tables) {
    if (table.rows) table.rows->set_share(owned.of(table.definition));
  }
  evictions_.wake();
  erase_foreign_rows([this, from] { replies_.reply(from); });
}

void Mover::erase_foreign_rows(const Task& then) {
  for (auto& [id, table] : state_.tables) {
    if (table.own_partitions == nullptr) continue;
    table.last_save = {};  // Its layers have other partitions, so the next save is a full one.
    PartitionSet foreign = *table.own_partitions;
    foreign.flip();
    eraser_.erase(id, std::move(foreign), [this, then] {
      if (--tables_to_clean_ != 0) return;
      for (auto& [cleaned_id, cleaned] : state_.tables) cleaned.own_partitions = nullptr;
      then();
      resume_();
    });
    ++tables_to_clean_;
  }
  if (tables_to_clean_ == 0) then();
}

}  // namespace shardwire

// The part of `Primary` that serves the workers' requests.
#include "actors/service/service_actor.hpp"
#include "actors/shard/primary.hpp"
#include "actors/shard/row_requests.hpp"
#include "storage/memory/memory_reserve.hpp"

namespace shardwire {

void Primary::serve_worker(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.has_service_call()) return refuse(request, HostedServices::no_such_service());
  if (header.has_write_state()) return saver_.write_state(request);
  if (header.has_read_state()) return loader_.read_state(request);
  if (header.has_moved_rows()) return mover_.receive(request);
  if (header.has_ping() && header.stream() == 0) return replies_.reply(request.from);
  if (header.batch().rereads() && !request.earlier_reply)
    return serve({request.from, request.frame, std::make_shared<const Frame>()});
  if (const Status routed = mover_.check_routing(header); !routed.ok())
    return refuse(request, routed);
  if (header.has_ping()) return answer_ping(request.from);
  const auto found = state_.tables.find(header.stream());
  if (found == state_.tables.end())
    return refuse(request, {Code::not_found, "the table was dropped"});
  serve_table(request, found->second);
}

void Primary::answer_ping(const ReturnAddress& from) {
  Frame reply;
  const auto table = state_.tables.find(from.stream);
  if (table != state_.tables.end() && !table->second.steps.empty())
    reply.header.set_furthest_step(std::ranges::max(table->second.steps));
  replies_.reply(from, std::move(reply));
}

void Primary::serve_table(const Request& request, TableShard& table) {
  const wire::Header& header = request.frame.header;
  if (header.has_follow() && table.rows)
    return replies_.reply(request.from, mirrors_.serve(request.frame, *table.rows));
  PartitionSet listed;
  const PartitionSet* scope = table.own_partitions;  // Null stands for all of the shard's rows.
  if (!header.scope().partitions().empty()) {
    listed = state_.partitions_in(header.scope());
    if (!state_.owned || listed != state_.owned->of(table.definition)) scope = &listed;
  }
  if (header.has_clear_rows()) return clear_table(request.from, table, scope);
  if (header.has_discard_staged()) {
    discard_staged(header.stream(), header.discard_staged(), scope);
    return replies_.reply(request.from);
  }
  table.rows ? serve_rows_of(request, table, scope) : refuse(request, rows_lost());
}

void Primary::serve_rows_of(const Request& request, TableShard& table, const PartitionSet* scope) {
  const wire::Header& header = request.frame.header;
  const std::size_t keys = request.frame.parts[0].size() / sizeof(Key);
  const bool is_new_batch = header.has_batch() && !request.earlier_reply;
  if (recorder_.is_on() &&
      (header.batch().step() != 0 || header.batch().operation() == wire::Batch::ADD) &&
      keys * table.rows->layout().state.bytes() > max_part_bytes)
    fail(Code::limit_reached,
         "the optimizer state of {} rows is too large to send to a backup at once; change fewer "
         "rows in a call",
         keys);
  Frame reply;
  evictions_.set_time(table);
  if (header.has_count_rows()) table.evict(EvictionScheduler::slice_visits);
  const Status status = serve_rows(table, request, scope, reply);
  if (is_new_batch) {
    recorder_.note_batch(header.stream(), request.frame, status.ok());
    ++table.served.requests;
    table.served.keys += keys;
    table.served.bytes += bytes_of(header.batch(), keys, table.definition);
  }
  status.ok() ? replies_.reply(request.from, std::move(reply)) : refuse(request, status);
  if (is_new_batch && header.batch().operation() != wire::Batch::PEEK)
    evictions_.after_request(table, keys);
}

// Later requests wait until the old rows are freed, since they may need that memory.
void Primary::clear_table(const ReturnAddress& from, TableShard& table, const PartitionSet* scope) {
  const MemoryReserve::Access access;
  const Task then = [this, from] {
    if (const auto cleared = state_.tables.find(from.stream); cleared != state_.tables.end())
      cleared->second.is_being_cleared = false;
    replies_.reply(from);
    parked_.resume();
  };
  if (scope != nullptr) {
    if (!table.rows) rows_lost().value();
    eraser_.erase(from.stream, *scope, then);
    table.is_being_cleared = true;
    return;
  }
  table.row_counts();
  std::unique_ptr<RowTable> old = std::exchange(table.rows, state_.new_rows(table));
  table.is_being_cleared = true;
  recorder_.note_table(from.stream);
  replies_.note_success(from);
  disposal_.free(std::move(old), std::exchange(table.staged, {}), then);
}

}  // namespace shardwire

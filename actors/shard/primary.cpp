// A primary's life, and which requests it serves when. The two other primary_*.cpp serve them.
#include "actors/shard/primary.hpp"

#include <shardwire/resource.hpp>

#include "actors/protocol/table_requests.hpp"

namespace shardwire {
namespace {

/// These would replace, save or move a table that still has other shards' rows.
bool needs_clean_tables(const wire::Header& request) {
  return request.has_create_table() || request.has_drop_table() || request.has_commit_load() ||
         request.has_write_layer() || request.has_expect_rows() || request.has_send_rows() ||
         request.has_end_move();
}

}  // namespace

void Primary::start(std::uint64_t routing_epoch, const wire::Units* own_units) {
  has_started_ = true;
  mover_.start(routing_epoch, own_units);
  if (!state_.tables.empty()) evictions_.wake();
  parked_.resume();
}

void Primary::on(Request& request) try {
  replies_.expect(request);
  // Mirrors share a queue of their own for each table, so that no worker waits behind one.
  const std::uint64_t queue =
      request.frame.header.has_follow() ? ~request.from.stream : request.from.stream;
  if (never_waits(request.frame.header) || !(parked_.has_queue(queue) || must_wait(request)))
    return serve(request);
  parked_.park(queue, request);
} catch (const std::bad_alloc& error) {
  host_.endpoint.reply(request.from, failure_from(error));
}

// With replicas a fence waits, since the backups must not drop gradients in the middle of a step.
bool Primary::never_waits(const wire::Header& request) const {
  return request.has_ping() ? !is_paused_ : request.has_fence_worker() && chain_ == nullptr;
}

bool Primary::must_wait(const Request& request) const {
  if (is_paused_) return true;
  // After a reconnect, a request of the scheduler's can arrive before its reply to our join.
  if (is_from_scheduler(request))
    return !has_started_ || step_ || replicated_load_.is_running() ||
           (mover_.is_cleaning() && needs_clean_tables(request.frame.header));
  if (mover_.holds_back(request)) return true;
  const auto table = state_.tables.find(request.from.stream);
  return table != state_.tables.end() && table->second.is_busy();
}

void Primary::serve(const Request& request) try {
  const bool may_be_known = request.frame.header.addressee().is_resent() && !request.earlier_reply;
  may_be_known ? serve_resent(request) : execute(request);
} catch (const std::exception& error) {
  refuse(request, failure_from(error));
}

void Primary::execute(const Request& request) {
  if (is_from_scheduler(request)) return serve_scheduler(request);
  host_.endpoint.is_gone(request.from) ? replies_.forget(request.from) : serve_worker(request);
}

void Primary::serve_resent(const Request& request) {
  const wire::Header& header = request.frame.header;
  const wire::WriteId& id = header.addressee().id();
  if (state_.outcomes.is_given_up(id)) fail(Code::cancelled, "its sender has given it up");
  const bool gives_rows = header.has_batch() && returns_rows(header.batch().operation());
  Frame earlier;
  if (const wire::Outcome* outcome = state_.outcomes.find(id)) {
    if (!earlier.header.ParseFromString(outcome->reply()))
      fail(Code::protocol_error, "a write's recorded outcome is malformed");
    earlier.parts[1] = copy_of(std::as_bytes(std::span(outcome->found())));
    if (!gives_rows || earlier.header.has_failure())
      return replies_.reply(request.from, std::move(earlier));
  } else if (!gives_rows || !state_.outcomes.is_overtaken(id, header.stream())) {
    return execute(request);
  }
  serve({request.from, request.frame, std::make_shared<const Frame>(std::move(earlier))});
}

void Primary::refuse(const Request& request, const Status& cause) {
  Frame reply;
  *reply.header.mutable_failure() = to_wire(Status(
      cause.code(), cause.message(), cause.may_have_applied() || request.earlier_reply != nullptr));
  // The rows' new owner cannot tell any more which of them the first attempt found.
  if (request.earlier_reply && request.frame.header.batch().report_found())
    reply.parts[1] = request.earlier_reply->parts[1];
  replies_.reply(request.from, std::move(reply));
}

void Primary::advance() {
  recorder_.flush();
  replicated_load_.advance();
  if (!step_awaits_backups_ || recorder_.is_congested()) return;
  step_awaits_backups_ = false;
  next_slice_ = context_.after_polling([this] { continue_step(); });
}

void Primary::set_paused(bool is_paused) {
  if (std::exchange(is_paused_, is_paused) == is_paused || is_paused) return;
  evictions_.wake();
  parked_.resume();
}

bool Primary::is_quiescent() {
  const auto is_working = [](const auto& entry) {
    return entry.second.is_being_cleared || entry.second.is_loading;
  };
  if (!is_paused_ || step_ || replicated_load_.is_running() || mover_.is_moving() ||
      std::ranges::any_of(state_.tables, is_working) || !is_idle())
    return false;
  evictions_.stop();
  recorder_.flush_usage();
  return true;
}

void Primary::stop() {
  recorder_.stop();
  replies_.refuse_open();
  parked_.clear();
  saver_.quit();
  replicated_load_.stop();
  loader_.stop();
  next_slice_ = {};
  step_awaits_backups_ = false;
  evictions_.stop();
  eraser_.stop();
  mirrors_.stop();
  mover_.stop();
}

bool Primary::wind_down() {
  if (is_idle()) loader_.end();  // Frees the rows that it has built, off the loop.
  return is_idle();
}

void Primary::add_tables_to(std::map<std::uint64_t, NodeMetrics::Table>& tables) {
  for (auto& [id, table] : state_.tables) {
    NodeMetrics::Table& entry = tables[id];
    entry.set_name(printable(table.definition.name));
    entry.set_name_space(printable(table.name_space));
    entry.set_rows(entry.rows() + table.own_rows());
    entry.set_stored_bytes(entry.rows() * layout_of(table.definition).bytes());
    RowCounts counts = from_wire(entry.counts());
    *entry.mutable_counts() = to_wire(counts += table.row_counts());
    entry.set_requests(entry.requests() + table.served.requests);
    entry.set_keys(entry.keys() + table.served.keys);
    entry.set_moved_bytes(entry.moved_bytes() + table.served.bytes);
  }
}

}  // namespace shardwire

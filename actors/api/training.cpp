#include <shardwire/training.hpp>

#include "actors/worker/session.hpp"

namespace shardwire::detail {
namespace {

/// Sends a request about a table to all shards, and returns their replies.
std::vector<wire::Header> ask_shards(const Table& table, Call::Kind kind, std::string_view verb,
                                     wire::Header request) {
  const std::shared_ptr<Session>& session = Training::session_of(table);
  const auto call = std::make_shared<ControlCall>(
      session, kind, fmt::format("{} table {:?}", verb, table.definition().name), CallOptions());
  call->is_synchronous = true;
  request.set_stream(Training::id_of(table));
  call->ask_shards(request, session->shards());
  session->run(call).value();
  return call->replies();
}

}  // namespace

Rpc Training::step(const Worker& worker, std::span<const Stepped> tables) {
  std::vector<float> usual_rates;
  usual_rates.reserve(tables.size());
  for (const Stepped& stepped : tables) validate_learning_rate(stepped.learning_rate).value();
  for (const auto& [table, learning_rate, scale] : tables) {
    usual_rates.push_back(table.table_->learning_rate.exchange(learning_rate));
    table.table_->step_scale = scale;
    table.table_->has_staged = true;
  }
  Rpc step = worker.step();
  for (std::size_t i = tables.size(); i-- > 0;)
    tables[i].table.table_->learning_rate = usual_rates[i];
  return step;
}

std::vector<double> Training::squared_norms(const Worker& worker, std::span<const Table> tables) {
  worker.session_->check_fixed_workers().value();
  const auto call = std::make_shared<ControlCall>(worker.session_, Call::Kind::after_writes,
                                                  "reading the gradient norm", CallOptions());
  call->label = {"gradient_norm"};
  wire::Header request;
  wire::Numbers& ids = *request.mutable_measure_staged();
  for (const Table& table : tables) ids.add_numbers(id_of(table));
  call->ask_scheduler(request);
  worker.session_->run(call).value();
  auto by_table = call->replies().front().squared_norms().by_table();
  std::vector<double> squares;
  for (const Table& table : tables) squares.push_back(by_table[id_of(table)]);
  return squares;
}

void Training::discard_staged(const Table& table) {
  wire::Header request;
  request.set_discard_staged(table.session_->cluster_rank());
  ask_shards(table, Call::Kind::write, "discarding the gradient of", request);
}

std::uint64_t Training::step_count(const Table& table) {
  if (!table.table_->is_synchronous()) return table.table_->updates;
  if (const std::uint64_t next = table.table_->step_number; next != 0) return next - 1;
  wire::Header request;
  request.mutable_ping();
  std::uint64_t count = 0;
  for (const wire::Header& reply :
       ask_shards(table, Call::Kind::read, "counting the steps of", request))
    count = std::max(count, reply.furthest_step());
  return count;
}

void Training::set_step_count(const Table& table, std::uint64_t count) {
  table.table_->updates = count;
  table.table_->has_warned_of_step_count = true;
  if (table.table_->is_synchronous()) table.table_->step_number = count + 1;
}

std::uint64_t Training::id_of(const Table& table) { return table.table_->id; }

}  // namespace shardwire::detail

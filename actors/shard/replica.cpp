#include "actors/shard/replica.hpp"

namespace shardwire {

void Replica::configure(const wire::Chain& order) {
  term_ = order.term();
  if (order.since() != since_) remove();
  if (order.since() == 0) return;
  if (!state_) create(order);

  const bool is_primary = order.link() == 0;
  const std::uint64_t addressed = is_primary ? order.primary_term() : order.link();
  if (std::exchange(addressed_term_, addressed) != addressed) chain_->refuse_held();
  if (!is_primary) retire_primary();
  if (!is_primary && !backup_) backup_.emplace(host_, *state_, *chain_, disposal_);
  if (chain_->set_successor(order.successor())) {
    builder_.reset();
    if (order.successor().is_new()) builder_.emplace(host_.context, *state_, *chain_);
  }
  if (is_primary && !primary_) become_primary(order);
  if (is_primary) primary_->set_paused(order.hands_over());
  handover_term_ = order.hands_over() ? term_ : 0;
}

void Replica::create(const wire::Chain& order) {
  since_ = order.since();
  state_ = host_.new_state(std::min(order.partitions(), max_partitions));
  chain_.emplace(host_, shard_);
  for (const wire::TableEntry& entry : order.lost_tables())
    state_->tables.emplace(entry.id(), table_from(entry));
}

void Replica::become_primary(const wire::Chain& order) {
  if (backup_) {
    if (!order.follows_handover()) chain_->hold_replies_until(backup_->leased_until());
    backup_.reset();
  }
  primary_ = std::make_unique<Primary>(host_, state_, &*chain_);
  primary_->start(order.routing_epoch(), order.has_own_units() ? &order.own_units() : nullptr);
}

void Replica::retire_primary() {
  if (!primary_) return;
  primary_->stop();
  retired_.push_back(std::move(primary_));
  // Both would be outdated by the time that this copy is primary again.
  for (auto& [id, table] : state_->tables) {
    table.last_save = {};
    table.write_clock = {};
  }
  free_retired();
}

// The alarm comes after the messages that a primary has sent itself.
void Replica::free_retired() {
  next_sweep_ = host_.context.at(host_.context.loop.now() + std::chrono::milliseconds(100), [this] {
    std::erase_if(retired_, [](const auto& primary) { return primary->wind_down(); });
    if (!retired_.empty()) free_retired();
  });
}

void Replica::remove() {
  if (!state_) return;
  retire_primary();
  chain_->refuse_held();
  builder_.reset();
  backup_.reset();
  chain_.reset();
  for (auto& [id, table] : std::exchange(state_->tables, {}))
    disposal_.free(std::move(table.rows), std::move(table.staged));
  state_ = nullptr;
  since_ = addressed_term_ = handover_term_ = 0;
}

void Replica::on(Request& request) {
  const wire::Header& header = request.frame.header;
  if (header.addressee().term() == addressed_term_) {
    if (header.has_record() && backup_) return backup_->take(request);
    if (!header.has_record() && primary_) return primary_->on(request);
  }
  host_.endpoint.reply(request.from, wrong_term_reply());
}

void Replica::advance() {
  if (primary_) primary_->advance();
  if (builder_) builder_->advance();
  if (handover_term_ != 0 && primary_->is_quiescent() && chain_->is_settled())
    chain_->report(wire::CopyReport::READY_TO_HAND_OVER, std::exchange(handover_term_, 0));
}

}  // namespace shardwire

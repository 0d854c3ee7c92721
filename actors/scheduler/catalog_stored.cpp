// The part of `Catalog` that converts it to and from its form in the state folder.
#include "actors/scheduler/catalog.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

void Catalog::store(stored::Catalog& stored) const {
  for (const auto& [key, table] : tables_) {
    stored::Catalog::Table& entry = *stored.add_tables();
    *entry.mutable_entry() = table.entry();
    entry.set_is_unconfirmed(changes_.contains(table.creation));
    entry.set_was_opened(table.was_opened);
    entry.mutable_clients()->Add(table.clients.begin(), table.clients.end());
  }
  for (const auto& [key, change] : changes_) {
    if (change.dropped) *stored.add_dropping() = *change.dropped;
    if (change.replacement) stored.add_dropping()->set_id(change.replacement->id);
  }
  stored.mutable_interrupted_drops()->Add(interrupted_drops_.begin(), interrupted_drops_.end());
  stored.set_next_id(next_id_);
  *stored.mutable_loaded_steps() = loaded_steps();
}

void Catalog::restore(const stored::Catalog& stored) {
  next_id_ = stored.next_id();
  // Keep only the newest. A drop that no worker asked for is never claimed, so the list would grow.
  const auto& earlier = stored.interrupted_drops();
  interrupted_drops_.assign(earlier.end() - std::min<int>(earlier.size(), max_tables),
                            earlier.end());
  for (const wire::TableEntry& table : stored.dropping()) {
    start_drop(table.id(), table.name_space());
    if (std::ranges::count(interrupted_drops_, table.id(), &wire::TableEntry::id) == 0)
      interrupted_drops_.push_back(table);
  }
  for (const stored::Catalog::Table& entry : stored.tables()) {
    const Table table{entry.entry().id(),
                      entry.entry().name_space(),
                      from_wire(entry.entry().definition()).value(),
                      entry.entry().shards(),
                      entry.is_unconfirmed() ? ++last_change_ : 0,
                      entry.was_opened(),
                      {entry.clients().begin(), entry.clients().end()}};
    adopt(table);
    if (entry.is_unconfirmed()) start_creation(table);
  }
  for (const wire::Steps::Table& steps : stored.loaded_steps().tables())
    loaded_steps_[steps.id()] = steps;
}

void Catalog::store(stored::StepCounts& stored) const {
  stored.set_last_id(last_step_id_);
  *stored.mutable_teams() = state_.list_team_steps();
  for (const auto& [id, number] : step_numbers_) {
    wire::Step::Table& entry = *stored.add_tables();
    entry.set_id(id);
    entry.set_number(number);
  }
}

void Catalog::restore(const stored::StepCounts& stored) {
  last_step_id_ = stored.last_id();
  state_.set_team_steps(stored.teams());
  for (const wire::Step::Table& entry : stored.tables()) step_numbers_[entry.id()] = entry.number();
}

}  // namespace shardwire

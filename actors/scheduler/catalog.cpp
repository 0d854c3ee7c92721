#include "actors/scheduler/catalog.hpp"

#include <algorithm>

#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

constexpr std::size_t max_tables = 4096;

Status too_many_tables() {
  return failure(Code::limit_reached, "a job may have {} tables", max_tables);
}

wire::TableEntry entry_of(std::uint64_t id, const TableDefinition& definition) {
  wire::TableEntry entry;
  entry.set_id(id);
  *entry.mutable_definition() = to_wire(definition);
  return entry;
}

}  // namespace

void Catalog::open(const ReturnAddress& from, const wire::TableDefinition& message) {
  const auto parsed = from_wire(message);
  if (!parsed.ok()) return endpoint_.reply(from, parsed.status());
  const TableDefinition& definition = parsed.value();

  if (const auto found = tables_.find(definition.name); found != tables_.end()) {
    if (found->second.definition == definition) return answer_with(found->second, from);
    return endpoint_.reply(from,
                           failure(Code::conflict, "the table exists as {}, not as {}",
                                   to_string(found->second.definition), to_string(definition)));
  }
  if (shards_.empty()) {
    return endpoint_.reply(from, Status(Code::invalid_argument, "the job has no servers"));
  }
  if (tables_.size() == max_tables) return endpoint_.reply(from, too_many_tables());

  wire::Header create;
  *create.mutable_create_table() = entry_of(next_id_, definition);
  const Entry entry{next_id_++, definition, start_change(create, definition.name)};
  answer_with(tables_.emplace(definition.name, entry).first->second, from);
}

void Catalog::find(const ReturnAddress& from, const std::string& name) {
  const auto found = tables_.find(name);
  if (found != tables_.end()) return answer_with(found->second, from);
  endpoint_.reply(from, Status(Code::not_found, "there is no such table"));
}

void Catalog::list(const ReturnAddress& from) const {
  Frame reply;
  wire::TableList& list = *reply.header.mutable_tables();
  for (const auto& [name, entry] : tables_) *list.add_definitions() = to_wire(entry.definition);
  endpoint_.reply(from, std::move(reply));
}

void Catalog::drop(const ReturnAddress& from, std::uint64_t id) {
  const auto found = std::ranges::find(tables_, id, [](const auto& it) { return it.second.id; });
  if (found == tables_.end() || changes_.contains(found->second.creation)) {
    return endpoint_.reply(from, Status(Code::not_found, "the table was dropped"));
  }
  remove(found);
  changes_.at(last_change_).askers.push_back({from, set_alarm_(from.answer_by)});
  on_dropped_(id);
}

std::vector<wire::TableEntry> Catalog::entries() const {
  std::vector<wire::TableEntry> all;
  all.reserve(tables_.size());
  for (const auto& [name, entry] : tables_) all.push_back(entry_of(entry.id, entry.definition));
  return all;
}

wire::TableEntry Catalog::plan(const TableDefinition& saved, std::size_t& new_tables) {
  if (const auto found = tables_.find(saved.name); found != tables_.end())
    return entry_of(found->second.id, found->second.definition);
  if (tables_.size() + ++new_tables > max_tables) throw Error(too_many_tables());
  return entry_of(next_id_++, saved);
}

void Catalog::adopt(const wire::TableEntry& table) {
  const TableDefinition definition = from_wire(table.definition()).value();
  tables_.try_emplace(definition.name, Entry{table.id(), definition, 0});
}

void Catalog::on(const Reply& reply) {
  Change& open = changes_.at(reply.tag.call);
  if (open.status.ok()) open.status = reply.status;
  open.awaited.erase(reply.tag.part);
  if (!open.awaited.empty()) return;

  const Change change = std::move(changes_.extract(reply.tag.call).mapped());
  const auto created = tables_.find(change.creates);
  for (const auto& [asker, deadline] : change.askers) {
    if (created != tables_.end() && change.status.ok()) {
      answer_with(created->second, asker);
    } else {
      endpoint_.reply(asker, change.status);
    }
  }
  if (created != tables_.end() && !change.status.ok()) remove(created);
}

void Catalog::expire(Time now) {
  for (auto& [id, change] : changes_) {
    const Status late = failure(Code::timed_out, "{} did not answer in time",
                                endpoint_.describe(*change.awaited.begin()).name);
    change.askers.remove_if([&](const Asker& asker) {
      if (asker.address.answer_by <= now) endpoint_.reply(asker.address, late);
      return asker.address.answer_by <= now;
    });
  }
}

std::uint64_t Catalog::start_change(const wire::Header& request, std::string creates) {
  changes_[++last_change_] = {std::move(creates), {shards_.begin(), shards_.end()}, {}, {}};
  // No deadline: the askers have their own, and a slow shard must still get every change.
  for (const PeerId shard : shards_) {
    endpoint_.request(shard, {.frame = {request}, .tag = {last_change_, shard}});
  }
  return last_change_;
}

void Catalog::remove(std::map<std::string, Entry>::iterator entry) {
  wire::Header drop;
  drop.set_drop_table(entry->second.id);
  tables_.erase(entry);
  start_change(drop, "");
}

void Catalog::answer_with(const Entry& entry, const ReturnAddress& to) {
  if (const auto creation = changes_.find(entry.creation); creation != changes_.end()) {
    creation->second.askers.push_back({to, set_alarm_(to.answer_by)});
    return;
  }
  Frame reply;
  *reply.header.mutable_table() = entry_of(entry.id, entry.definition);
  endpoint_.reply(to, std::move(reply));
}

}  // namespace shardwire

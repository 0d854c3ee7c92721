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

void Catalog::add(Request&& request) {
  auto held = state_.held.hold(request, [](HeldRequest& late) {
    late.answer({Code::timed_out, "a load did not end in time"});
  });
  queue_.push_back({std::move(request), std::move(held)});
}

void Catalog::advance() {
  for (const auto& [request, held] : std::exchange(queue_, {})) {
    if (held->is_answered()) continue;
    if (const Status status = serve(request); !status.ok()) held->answer(status);
  }
}

// If this returns ok, it has answered the request or will do so.
Status Catalog::serve(const Request& request) {
  const wire::Header& header = request.frame.header;
  if (Status outage = state_.members.outage(); !outage.ok()) return outage;
  if (header.has_open_table()) return open(request);
  if (header.has_drop_table()) return drop(request);
  if (header.has_find_table()) {
    const auto found = tables_.find(header.find_table());
    if (found == tables_.end()) return {Code::not_found, "there is no such table"};
    answer_with(found->second, request);
    return {};
  }
  Frame reply;
  wire::TableList& list = *reply.header.mutable_tables();
  for (const auto& [name, entry] : tables_) *list.add_definitions() = to_wire(entry.definition);
  state_.endpoint.reply(request.from, std::move(reply));
  return {};
}

Status Catalog::open(const Request& request) {
  const auto parsed = from_wire(request.frame.header.open_table());
  if (!parsed.ok()) return parsed.status();
  const TableDefinition& definition = parsed.value();
  auto found = tables_.find(definition.name);
  if (found == tables_.end()) {
    if (state_.members.shape().servers == 0)
      return {Code::invalid_argument, "the job has no servers"};
    if (tables_.size() == max_tables) return too_many_tables();
    wire::Header create;
    *create.mutable_create_table() = entry_of(next_id_, definition);
    found = tables_
                .emplace(definition.name,
                         Entry{next_id_++, definition, start_change(create, definition.name)})
                .first;
  } else if (found->second.definition != definition) {
    return failure(Code::conflict, "the table exists as {}, not as {}",
                   to_string(found->second.definition), to_string(definition));
  }
  answer_with(found->second, request);
  return {};
}

Status Catalog::drop(const Request& request) {
  const std::uint64_t id = request.frame.header.drop_table();
  const auto found =
      std::ranges::find(tables_, id, [](const auto& table) { return table.second.id; });
  if (found == tables_.end() || changes_.contains(found->second.creation))
    return {Code::not_found, "the table was dropped"};
  await_change(changes_.at(remove(found)), request);
  loaded_steps_.erase(id);
  step_numbers_.erase(id);
  wire::Header news;
  news.set_drop_table(id);
  state_.tell_all(Role::worker, news);
  return {};
}

void Catalog::answer_with(const Entry& entry, const Request& request) {
  if (const auto creation = changes_.find(entry.creation); creation != changes_.end())
    return await_change(creation->second, request);
  Frame reply;
  *reply.header.mutable_table() = entry_of(entry.id, entry.definition);
  state_.endpoint.reply(request.from, std::move(reply));
}

std::uint64_t Catalog::remove(Tables::iterator entry) {
  wire::Header drop;
  drop.set_drop_table(entry->second.id);
  tables_.erase(entry);
  return start_change(drop, "");
}

// If any shard fails to create a table, it is dropped from all of them.
std::uint64_t Catalog::start_change(const wire::Header& request, const std::string& created_name) {
  const std::uint64_t key = ++last_change_;
  changes_[key].shards =
      state_.ask_all(Role::server, request, [this, key, created_name](FanOut::Answers& answers) {
        const Change change = std::move(changes_.extract(key).mapped());
        const Status status = first_failure(answers);
        Frame reply;
        if (const auto created = tables_.find(created_name); created != tables_.end()) {
          *reply.header.mutable_table() = entry_of(created->second.id, created->second.definition);
          if (!status.ok()) remove(created);
        }
        change.waiting.answer(status, reply);
      });
  return key;
}

// The change goes on after the request's deadline, because even a slow shard must get every change.
void Catalog::await_change(Change& change, const Request& request) {
  change.waiting.add(state_.held.hold(request, [this, &change](HeldRequest& late) {
    late.answer(
        failure(Code::timed_out, "{} did not answer in time", state_.first_awaited(change.shards)));
  }));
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

void Catalog::resume_steps(const wire::Steps::Table& steps) {
  loaded_steps_[steps.id()] = steps;
  step_numbers_[steps.id()] = steps.by_rank().empty() ? 0 : std::ranges::max(steps.by_rank());
}

wire::Steps Catalog::loaded_steps() const {
  wire::Steps all;
  for (const auto& [id, steps] : loaded_steps_) *all.add_tables() = steps;
  return all;
}

}  // namespace shardwire

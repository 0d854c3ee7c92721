#include "actors/scheduler/catalog.hpp"

#include <algorithm>

#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

void check_table_count(std::size_t count) {
  if (count > max_tables) fail(Code::limit_reached, "a job may have {} tables", max_tables);
}

wire::Header creation_of(const Catalog::Table& table) {
  wire::Header request;
  *request.mutable_create_table() = table.entry();
  return request;
}

wire::Header drop_of(std::uint64_t id) {
  wire::Header request;
  request.set_drop_table(id);
  return request;
}

Frame reply_with(const Catalog::Table& table) {
  Frame reply;
  *reply.header.mutable_table() = table.entry();
  return reply;
}

}  // namespace

wire::TableEntry Catalog::Table::entry() const {
  wire::TableEntry entry;
  entry.set_id(id);
  entry.set_name_space(name_space);
  entry.set_shards(shards);
  *entry.mutable_definition() = to_wire(definition);
  return entry;
}

Catalog::Catalog(SchedulerState& state) : state_(state) {
  state.decisions.keep<stored::Catalog>("catalog", *this);
  state.decisions.keep<stored::StepCounts>("steps", *this);
}

void Catalog::add(const std::string& name_space, Request&& request) {
  auto held = state_.held.hold(request, [](HeldRequest& late) {
    late.answer({Code::timed_out, "a load, or a move of rows, did not end in time"});
  });
  queue_.push_back({name_space, std::move(request), std::move(held)});
}

void Catalog::advance() {
  for (const Queued& queued : std::exchange(queue_, {})) {
    try {
      if (!queued.held->is_answered()) serve(queued);
    } catch (const Error& error) {
      queued.held->answer(error.status());
    }
  }
}

// Unless this throws `Error`, it has answered the request or will do so.
void Catalog::serve(const Queued& queued) {
  const wire::Header& header = queued.request.frame.header;
  state_.members.outage().value();
  if (header.has_open_table()) return open(queued);
  if (header.has_replace_table()) return replace(queued);
  if (header.has_drop_table()) return drop(queued.request);
  if (header.has_drop_namespace()) return drop_namespace(queued);
  if (!header.has_find_table()) return list(queued);
  const auto found = tables_.find({queued.name_space, header.find_table()});
  if (found == tables_.end()) fail(Code::not_found, "there is no such table");
  answer_with(found->second, queued.request);
}

void Catalog::locate(const Request& request) const {
  const wire::LocateTable& wanted = request.frame.header.locate_table();
  if (state_.is_ending) return state_.endpoint.reply(request.from, job_has_ended());
  const Table* table = find(wanted.name_space(), wanted.name());
  if (table == nullptr) {
    std::vector<std::string> names;
    for (const Table* other : tables_in(wanted.name_space()))
      names.push_back(other->definition.name);
    return state_.endpoint.reply(
        request.from,
        failure(Code::not_found, "there is no such table; the tables are {}", list_names(names)));
  }
  Frame reply;
  wire::TableLocation& location = *reply.header.mutable_table_location();
  *location.mutable_table() = table->entry();
  *location.mutable_roster() = state_.members.describe(true);
  std::set<TeamName> running;
  for (const PeerId peer : state_.members.peers(Role::worker)) {
    const Member& worker = *state_.members.find(peer);
    if (worker.is_active() && !worker.team.empty() && worker.name_space == wanted.name_space())
      running.insert(worker.team_name());
  }
  for (const auto& [team, steps] : state_.team_steps) {
    if (team.name_space == wanted.name_space() && (running.empty() || running.contains(team)))
      location.set_steps(std::max(location.steps(), steps));
  }
  state_.endpoint.reply(request.from, std::move(reply));
}

void Catalog::list(const Queued& queued) {
  Frame reply;
  if (queued.request.frame.header.has_list_tables()) {
    wire::TableList& list = *reply.header.mutable_tables();
    for (const Table* table : tables_in(queued.name_space))
      *list.add_definitions() = to_wire(table->definition);
  } else {
    auto& names = *reply.header.mutable_namespaces()->mutable_names();
    for (const auto& [key, table] : tables_) {
      if (names.empty() || *names.rbegin() != table.name_space) *names.Add() = table.name_space;
    }
  }
  state_.endpoint.reply(queued.request.from, std::move(reply));
}

Catalog::Table Catalog::table_with_new_id(const std::string& name_space,
                                          const TableDefinition& definition) {
  const auto shards = state_.members.map().shards();
  validate_shares(definition, shards, state_.members.shape().partitions).value();
  return {next_id_++, name_space, definition, shards};
}

Catalog::Table Catalog::new_table(const std::string& name_space,
                                  const TableDefinition& definition) {
  if (state_.members.shape().servers == 0) fail(Code::invalid_argument, "the job has no servers");
  check_table_count(tables_.size() + (find(name_space, definition.name) == nullptr ? 1 : 0));
  Table table = table_with_new_id(name_space, definition);
  table.creation = ++last_change_;
  return table;
}

// If any shard fails to create a table, it is dropped from all of them.
void Catalog::start_creation(const Table& table) {
  ask_shards(table.creation, creation_of(table), [this, table](const Status& status) {
    if (!status.ok()) start_drop(table.id, table.name_space);
    end_change(table.creation, status, reply_with(table));
  });
}

void Catalog::open(const Queued& queued) {
  const TableDefinition definition = from_wire(queued.request.frame.header.open_table()).value();
  auto found = tables_.find({queued.name_space, definition.name});
  if (found == tables_.end()) {
    const Table table = new_table(queued.name_space, definition);
    warn_if_renamed(queued.request.from.peer, table);
    warn_if_never_saved(queued.request.from.peer, table);
    warn_of_uneven_shares(queued.request.from.peer, table);
    found = tables_.emplace(full_name(table), table).first;
    start_creation(table);
  } else if (found->second.definition != definition) {
    fail(Code::conflict, "the table exists as {}, not as {}; {}",
         to_string(found->second.definition), to_string(definition),
         found->second.was_opened
             ? "to discard its rows, open it with `replace=True` (in C++, `replace_table`)"
             : "a load has created it, so open it before the load to keep your own definition");
  }
  answer_with(found->second, queued.request);
}

void Catalog::warn_if_renamed(PeerId creator, const Table& created) const {
  for (const Table* table : tables_in(created.name_space)) {
    if (table->was_opened || table->definition.dim != created.definition.dim) continue;
    return state_.warn(
        creator,
        fmt::format("table {0:?} is new and starts empty, and nobody has opened the loaded table "
                    "{1:?} yet. If it was renamed, load with tables={{{0:?}: {1:?}}}",
                    created.definition.name, table->definition.name));
  }
}

void Catalog::warn_if_never_saved(PeerId creator, const Table& created) const {
  const Settings& settings = state_.context.settings;
  if (*settings.save_every_steps == 0 || settings.save_every->count() != 0 ||
      created.definition.consistency == Consistency::synchronous)
    return;
  state_.warn(
      creator,
      fmt::format("table {:?} is asynchronous, but the cluster saves only after calls of `step`. "
                  "Unless you make those, give the scheduler --save-every",
                  created.definition.name));
}

void Catalog::warn_of_uneven_shares(PeerId creator, const Table& created) const {
  const TableDefinition& table = created.definition;
  if (!std::holds_alternative<ByRange>(table.routing)) return;
  if (!table.admit && (created.shards == 1 || !row_limit_of(table))) return;
  state_.warn(
      creator,
      fmt::format(
          "table {:?} is routed by range, and equal parts of the range get equal shares of its "
          "limit and its sketch. Unless its keys cover the range evenly, route it by hash",
          table.name));
}

// The old table is dropped only once all shards have the new one, so a failure loses nothing.
void Catalog::replace(const Queued& queued) {
  Table table =
      new_table(queued.name_space, from_wire(queued.request.frame.header.replace_table()).value());
  warn_of_uneven_shares(queued.request.from.peer, table);
  table.was_opened = true;
  if (state_.members.shape().is_standing()) table.clients = {queued.request.from.peer};
  ask_shards(table.creation, creation_of(table), [this, table](const Status& created) {
    changes_.at(table.creation).replacement.reset();
    std::uint64_t unwanted = table.id;
    if (created.ok()) {
      const Table* old = find(table.name_space, table.definition.name);
      unwanted = old == nullptr ? 0 : old->id;
      if (old != nullptr) warn_of_replacement(*old, table);
      forget(unwanted);
      adopt(table);
    }
    changes_.at(table.creation).dropped.emplace().set_id(unwanted);
    ask_shards(table.creation, drop_of(unwanted), [this, table, created](const Status&) {
      end_change(table.creation, created, reply_with(table));
    });
  });
  changes_.at(table.creation).replacement = table;
  await_change(table.creation, queued.request);
}

void Catalog::warn_of_replacement(const Table& old, const Table& replacement) const {
  for (const PeerId client : old.clients) {
    if (replacement.clients.contains(client) || state_.members.active(client) == nullptr) continue;
    const std::string text = fmt::format(
        "table {:?} was replaced while {} had it open. If they are separate runs, give each a "
        "`namespace` when it joins",
        old.definition.name, state_.endpoint.describe(client).name);
    state_.warn(client, text);
    for (const PeerId replacer : replacement.clients) state_.warn(replacer, text);
  }
}

void Catalog::drop(const Request& request) {
  const std::uint64_t id = request.frame.header.drop_table();
  const auto found =
      std::ranges::find(tables_, id, [](const auto& table) { return table.second.id; });
  if (std::erase_if(interrupted_drops_, [id](const auto& table) { return table.id() == id; }) != 0)
    return await_change(start_drop(id, ""), request);
  if (found == tables_.end() || changes_.contains(found->second.creation))
    fail(Code::not_found, "the table was dropped");
  await_change(start_drop(id, found->second.name_space), request);
}

void Catalog::drop_namespace(const Queued& queued) {
  const std::string& name = queued.request.frame.header.drop_namespace();
  const std::vector<const Table*> doomed = tables_in(name);
  const bool was_interrupted = std::erase_if(interrupted_drops_, [&](const auto& table) {
                                 return table.name_space() == name;
                               }) != 0;
  if (name != queued.name_space) {
    if (doomed.empty() && !was_interrupted) fail(Code::not_found, "that namespace has no tables");
    for (const auto& [node, member] : state_.members.all()) {
      if (node.role == Role::worker && member.is_active() && member.name_space == name)
        fail(Code::busy, "{} is still using it", to_string(node));
    }
  }
  state_.histories.erase(name);
  std::erase_if(state_.team_steps,
                [&](const auto& entry) { return entry.first.name_space == name; });
  if (doomed.empty()) return state_.endpoint.reply(queued.request.from);
  std::uint64_t last_drop = 0;
  for (const Table* table : doomed) last_drop = start_drop(table->id, name);
  await_change(last_drop, queued.request);  // Shards serve the drops in order.
}

void Catalog::answer_with(Table& table, const Request& request) {
  table.was_opened = true;
  if (state_.members.shape().is_standing()) {
    std::erase_if(table.clients,
                  [&](PeerId peer) { return state_.members.active(peer) == nullptr; });
    table.clients.insert(request.from.peer);
  }
  if (changes_.contains(table.creation)) return await_change(table.creation, request);
  state_.endpoint.reply(request.from, reply_with(table));
}

void Catalog::forget(std::uint64_t id) {
  if (std::erase_if(tables_, [id](const auto& table) { return table.second.id == id; }) == 0)
    return;
  loaded_steps_.erase(id);
  step_numbers_.erase(id);
  state_.tell_all(Role::worker, drop_of(id));
}

void Catalog::drop_all() {
  for (const Table* table : all_tables()) start_drop(table->id, table->name_space);
}

std::uint64_t Catalog::start_drop(std::uint64_t id, std::string name_space) {
  forget(id);
  const std::uint64_t change = ++last_change_;
  wire::TableEntry& dropped = changes_[change].dropped.emplace();
  dropped.set_id(id);
  dropped.set_name_space(std::move(name_space));
  ask_shards(change, drop_of(id),
             [this, change](const Status& status) { end_change(change, status, {}); });
  return change;
}

void Catalog::ask_shards(std::uint64_t change, const wire::Header& request,
                         std::function<void(const Status&)> then) {
  changes_[change].shards = state_.ask_owners(
      request,
      [then = std::move(then)](FanOut::Answers& answers) { then(first_failure(answers)); });
}

void Catalog::end_change(std::uint64_t change, const Status& status, const Frame& reply) {
  changes_.extract(change).mapped().waiting.answer(status, reply);
}

// The change goes on after the request's deadline, because even a slow shard must get every change.
void Catalog::await_change(std::uint64_t change, const Request& request) {
  changes_.at(change).waiting.add(state_.held.hold(request, [this, change](HeldRequest& late) {
    late.answer(failure(Code::timed_out, "{} did not answer in time",
                        state_.first_awaited(changes_.at(change).shards)));
  }));
}

const Catalog::Table* Catalog::find(const std::string& name_space, const std::string& name) const {
  const auto found = tables_.find({name_space, name});
  return found == tables_.end() ? nullptr : &found->second;
}

std::vector<const Catalog::Table*> Catalog::tables_in(const std::string& name_space) const {
  std::vector<const Table*> found;
  for (auto it = tables_.lower_bound({name_space, ""});
       it != tables_.end() && it->second.name_space == name_space; ++it)
    found.push_back(&it->second);
  return found;
}

std::vector<const Catalog::Table*> Catalog::stepped_tables_in(const std::string& name_space) const {
  std::vector<const Table*> tables = tables_in(name_space);
  const auto narrow_to = [&](const auto& is_wanted) {
    if (std::ranges::any_of(tables, is_wanted)) std::erase_if(tables, std::not_fn(is_wanted));
  };
  narrow_to(
      [](const Table* table) { return table->definition.consistency == Consistency::synchronous; });
  narrow_to([this](const Table* table) {
    return step_numbers_.contains(table->id) && step_numbers_.at(table->id) != 0;
  });
  return tables;
}

std::vector<const Catalog::Table*> Catalog::all_tables() const {
  std::vector<const Table*> all;
  all.reserve(tables_.size());
  for (const auto& [key, table] : tables_) all.push_back(&table);
  return all;
}

std::vector<wire::TableEntry> Catalog::all_entries() const {
  std::vector<wire::TableEntry> all;
  all.reserve(tables_.size());
  for (const auto& [key, table] : tables_) all.push_back(table.entry());
  for (const auto& [key, change] : changes_) {
    if (change.replacement) all.push_back(change.replacement->entry());
  }
  return all;
}

Catalog::Table Catalog::plan(const std::string& name_space, const TableDefinition& saved,
                             std::size_t& new_tables) {
  if (const Table* existing = find(name_space, saved.name)) return *existing;
  check_table_count(tables_.size() + ++new_tables);
  return table_with_new_id(name_space, saved);
}

void Catalog::resume_steps(const wire::Steps::Table& steps) {
  const std::uint64_t highest = steps.by_rank().empty() ? 0 : std::ranges::max(steps.by_rank());
  std::uint64_t& number = step_numbers_[steps.id()];
  if (steps.only_raises() && highest <= number) return;
  loaded_steps_[steps.id()] = steps;
  number = highest;
}

wire::Steps Catalog::loaded_steps() const {
  wire::Steps all;
  for (const auto& [id, steps] : loaded_steps_) *all.add_tables() = steps;
  return all;
}

}  // namespace shardwire

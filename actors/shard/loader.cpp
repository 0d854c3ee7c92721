#include "actors/shard/loader.hpp"

#include "storage/checkpoint/folder.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

namespace {

/// A lower bound on the memory that a load's rows take on all shards together.
std::uint64_t least_bytes_for(const wire::PrepareLoad& request, const TableDefinition& table,
                              const std::string& saved_name) {
  const auto& all = request.generation().tables();
  const auto saved = std::ranges::find(all, saved_name,
                                       [](const auto& entry) { return entry.definition().name(); });
  if (saved == all.end()) return 0;
  return std::min(saved->rows(), row_limit_of(table).value_or(UINT64_MAX)) *
         least_bytes_per_row(table);
}

}  // namespace

void Loader::Loading::build(NewTable& table) try {
  const MemoryLimit::Overcommit overcommit;
  std::unique_ptr<RowTable> rows = std::move(table.replaced);
  if (rows && merges) {
    table.shard.rows = std::move(rows);  // Even if the merge fails, the table keeps its own rows.
    return restore->merge(*table.shard.rows, table.source, !has_backups);
  }
  if (rows && rows->definition().storage == Storage::memory) {
    // Reusing the old table's memory avoids page faults. A file's pages would have to be read
    // first.
    rows->forget_rows();
  } else {
    rows = nullptr;
    rows = factory.new_rows(table.shard);
  }
  restore->fill(*rows, table.source);
  table.shard.rows = std::move(rows);
} catch (const Error& error) {
  if (error.status().code() != Code::out_of_memory) throw;
  const char* fate = table.builds_early || merges ? "" : " has lost its old rows";
  throw Error(
      within(fmt::format("table {:?}{}", table.shard.definition.name, fate), error.status()));
}

void Loader::Loading::build_the_rest() {
  std::exception_ptr first_error;
  for (NewTable& table : tables) {
    try {
      if (!table.builds_early) build(table);
    } catch (const std::exception&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

void Loader::read_manifest(const ReturnAddress& from, const wire::Load& request) {
  executor_.answer(replies_, from, [disk = context_.platform.disk, request](Frame& reply) {
    const wire::Manifest manifest = shardwire::read_manifest(*disk, request.folder());
    wire::ChosenGeneration& chosen = *reply.header.mutable_chosen_generation();
    if (manifest.generations().empty() && request.allows_empty_folder()) {
      std::ignore = status_of_running([&] {  // It is only a hint.
        chosen.set_has_only_automatic(!disk->list(automatic_path(request.folder())).empty());
      });
      return;
    }
    const auto number =
        request.has_generation() ? std::optional(request.generation()) : std::nullopt;
    const Generation checked(request.folder(),
                             choose_generation(manifest, request.folder(), number, request.tag()));
    *chosen.mutable_generation() = checked.entry();
    for (const wire::Generation& generation : manifest.generations())
      chosen.add_all_ids(id_of(generation));
  });
}

// Throws before anything has changed.
Loader::NewTable Loader::plan(const wire::PrepareLoad::Table& wanted, bool merges) const {
  const TableDefinition definition = from_wire(wanted.entry().definition()).value();
  state_.rule_of(definition);
  const auto old = state_.tables.find(wanted.entry().id());
  const bool exists = old != state_.tables.end();
  if (merges && exists && !old->second.rows)
    throw Error(within(fmt::format("cannot merge into table {:?}", definition.name), rows_lost()));
  // A merge must keep rows that are written to an empty table before the commit.
  const bool builds_early =
      !exists || (!merges && (!old->second.rows || old->second.rows->size() == 0));
  return {wanted.entry().id(),
          {wanted.saved_name(), wanted.with_optimizer_state()},
          {.definition = definition,
           .name_space = wanted.entry().name_space(),
           .shards = wanted.entry().shards(),
           .steps = {wanted.steps().begin(), wanted.steps().end()}},
          builds_early};
}

// Refuses a load that cannot fit while the old rows are still there.
void Loader::check_memory(const wire::PrepareLoad& request,
                          const std::vector<NewTable>& tables) const {
  std::uint64_t bytes = 0;
  std::vector<std::string> names;
  for (const NewTable& table : tables) {
    bytes += least_bytes_for(request, table.shard.definition, table.source.name);
    names.push_back(table.shard.definition.name);
  }
  const Status room = status_of_running(
      [&] { state_.memory->check_capacity(bytes / request.shards() * *context_.settings.shards); });
  within(fmt::format("table{} {}", names.size() == 1 ? "" : "s", list_names(names)), room).value();
}

void Loader::prepare(const wire::PrepareLoad& request, Then then) {
  if (loading_) fail(Code::protocol_error, "an earlier load has not ended");
  if (request.shard() >= request.shards() ||
      !ShardMap::is_valid(state_.partitions, request.shards(), request.owners()))
    fail(Code::protocol_error, "the load has an invalid number of shards");
  const auto loading =
      std::make_shared<Loading>(ShardState{state_.data_dir, state_.extensions, state_.memory,
                                           state_.partitions, state_.owned},
                                request.merges(), request.has_backups());
  std::set<std::string> sources;
  for (const wire::PrepareLoad::Table& wanted : request.tables()) {
    loading->tables.push_back(plan(wanted, request.merges()));
    sources.insert(wanted.saved_name());
  }
  check_memory(request, loading->tables);
  const bool is_partial = std::cmp_less(sources.size(), request.generation().tables_size());
  loading->restore.emplace(*context_.platform.disk,
                           Generation(request.folder(), request.generation()),
                           ShardRestore::Target{request.shard(),
                                                request.shards(),
                                                state_.partitions,
                                                is_partial,
                                                {request.owners().begin(), request.owners().end()}},
                           loading->stop);
  loading_ = loading;
  stage_ = Stage::preparing;
  executor_.run(
      [loading] { loading->restore->open_own_files(); },
      [this, then = std::move(then), weak = std::weak_ptr(loading)](const Status& status) {
        if (!status.ok()) return then(status, {});
        if (loading_ && loading_ == weak.lock()) return verify(then);
        then({Code::cancelled, "the load was stopped"}, {});
      });
}

void Loader::verify(Then then) {
  try {
    prefetcher_->run([loading = loading_] { std::ignore = loading->restore->verify_own_layers(); });
  } catch (const std::system_error& error) {
    context_.log.warn("loading with one thread: {}", error.what());
  }
  executor_.run(
      [loading = loading_] {
        for (NewTable& table : loading->tables)
          table.builds_early ? loading->build(table)
                             : loading->restore->verify(table.shard.definition, table.source);
        loading->restore->verify_own_layers().value();
      },
      [this, then = std::move(then), weak = std::weak_ptr(loading_)](const Status& status) {
        if (status.ok() && loading_ && loading_ == weak.lock()) stage_ = Stage::prepared;
        then(status, {});
      });
}

void Loader::read_state(const Request& request) {
  const wire::StateChunk& chunk = request.frame.header.read_state();
  if (!is_prepared() || chunk.size() > max_part_bytes)
    fail(Code::cancelled, "the load was stopped");
  executor_.answer(replies_, request.from, [loading = loading_, chunk](Frame& reply) {
    const std::optional<StateFile>& file = loading->restore->state();
    if (!file || file->id() != chunk.file()) fail(Code::cancelled, "the load was stopped");
    reply.parts[0] = copy_of(file->read(chunk.part(), chunk.offset(), chunk.size()));
  });
}

// Unless the new rows are built already, the table's requests wait from now on.
void Loader::swap_in(NewTable& table) {
  TableShard& current = state_.tables[table.id];
  current.row_counts();
  TableShard next{.definition = table.shard.definition,
                  .name_space = table.shard.name_space,
                  .shards = table.shard.shards,
                  .rows = std::move(table.shard.rows),
                  .is_loading = !table.builds_early,
                  .steps = std::move(table.shard.steps),
                  .served = current.served};
  if (loading_->merges) {
    next.steps.resize(std::max(next.steps.size(), current.steps.size()));
    for (std::size_t rank = 0; rank < current.steps.size(); ++rank)
      next.steps[rank] = std::max(next.steps[rank], current.steps[rank]);
    next.staged = std::exchange(current.staged, {});
  }
  TableShard old = std::exchange(current, std::move(next));
  table.replaced = std::move(old.rows);
  table.dropped = std::move(old.staged);
}

void Loader::commit(Then then) {
  if (!is_prepared()) fail(Code::protocol_error, "no load is prepared");
  stage_ = Stage::committing;
  try {
    for (NewTable& table : loading_->tables) swap_in(table);
    executor_.run([loading = loading_] { loading->build_the_rest(); },
                  [this, then = std::move(then)](const Status& status) {
                    conclude();
                    then(status, commit_reply());
                  });
  } catch (...) {
    conclude();
    throw;
  }
}

Frame Loader::commit_reply() {
  Frame reply;
  for (const NewTable& table : loading_->tables) {
    const auto loaded = state_.tables.find(table.id);
    if (loaded != state_.tables.end() && loaded->second.rows && loaded->second.rows->take_clamped())
      reply.header.set_clamped(table.shard.definition.name);
  }
  return reply;
}

// Rows that could not be built count as lost.
void Loader::conclude() {
  for (NewTable& table : loading_->tables) {
    const auto shard = state_.tables.find(table.id);
    if (shard != state_.tables.end() && std::exchange(shard->second.is_loading, false))
      shard->second.rows = std::move(table.shard.rows);
  }
  stage_ = Stage::done;
}

void Loader::end() {
  if (!loading_ || stage_ == Stage::committing) return;
  stop();
  executor_.run([freed_there = std::move(loading_)] {});
}

void Loader::stop() {
  if (loading_) loading_->stop = true;
}

}  // namespace shardwire

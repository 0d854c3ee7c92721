#include "actors/shard/loader.hpp"

#include "storage/checkpoint/folder.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

void Loader::Loading::build(NewTable& table) {
  // Reusing the old table's memory avoids page faults. A file's pages would have to be read first.
  std::unique_ptr<RowTable> rows = std::move(table.replaced);
  if (rows && rows->definition().storage == Storage::memory) {
    rows->forget_rows();
  } else {
    rows = nullptr;
    rows = factory.new_rows(table.shard.definition);
  }
  restore->fill(*rows);
  table.shard.rows = std::move(rows);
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
  executor_.answer(endpoint_, from, [disk = context_.platform.disk, request](wire::Header& reply) {
    const wire::Manifest manifest = shardwire::read_manifest(*disk, request.folder());
    const auto number =
        request.has_generation() ? std::optional(request.generation()) : std::nullopt;
    const Generation checked(request.folder(),
                             choose_generation(manifest, request.folder(), number));
    *reply.mutable_generation() = checked.entry();
  });
}

void Loader::prepare(const ReturnAddress& from, const wire::PrepareLoad& request) {
  if (loading_ || request.tables_size() != request.generation().tables_size() ||
      request.shard() >= request.shards() || request.shards() > state_.partitions) {
    fail(Code::protocol_error, "a shard cannot make sense of the load");
  }
  const auto loading =
      std::make_shared<Loading>(ShardState{state_.data_dir, state_.extensions, state_.partitions});
  loading->restore.emplace(
      *context_.platform.disk, Generation(request.folder(), request.generation()),
      ShardRestore::Target{request.shard(), request.shards(), state_.partitions}, loading->stop);
  for (int i = 0; i < request.tables_size(); ++i) {
    const auto& steps = request.generation().tables(i).steps();
    const auto old = state_.tables.find(request.tables(i).id());
    loading->tables.push_back(
        {request.tables(i).id(),
         {.definition = from_wire(request.tables(i).definition()).value(),
          .steps = {steps.begin(), steps.end()}},
         old == state_.tables.end() || !old->second.rows || old->second.rows->size() == 0});
    state_.rule_of(loading->tables.back().shard.definition);  // Throws before anything changes.
  }
  loading_ = loading;
  stage_ = Stage::preparing;
  executor_.run([loading] { loading->restore->open_own_layers(); },
                [this, from, weak = std::weak_ptr(loading)](const Status& status) {
                  if (!status.ok()) return endpoint_.reply(from, status);
                  if (loading_ && loading_ == weak.lock()) return verify(from);
                  endpoint_.reply(from, Status(Code::cancelled, "the load was stopped"));
                });
}

void Loader::verify(const ReturnAddress& from) {
  try {
    prefetcher_->run([loading = loading_] { std::ignore = loading->restore->verify_own_layers(); });
  } catch (const std::system_error& error) {
    context_.log.warn("loading with one thread: {}", error.what());
  }
  executor_.run(
      [loading = loading_] {
        for (NewTable& table : loading->tables)
          table.builds_early ? loading->build(table)
                             : loading->restore->verify(table.shard.definition);
        loading->restore->verify_own_layers().value();
      },
      [this, from, weak = std::weak_ptr(loading_)](const Status& status) {
        if (status.ok() && loading_ && loading_ == weak.lock()) stage_ = Stage::prepared;
        endpoint_.reply(from, status);
      });
}

void Loader::commit(const ReturnAddress& from, Task then) {
  if (!loading_ || stage_ != Stage::prepared) fail(Code::protocol_error, "no load is prepared");
  stage_ = Stage::committing;
  try {
    for (NewTable& table : loading_->tables) {
      TableShard next{table.shard.definition, std::move(table.shard.rows), !table.builds_early,
                      std::move(table.shard.steps), state_.tables[table.id].served};
      TableShard old = std::exchange(state_.tables[table.id], std::move(next));
      table.replaced = std::move(old.rows);
      table.dropped = std::move(old.staged);
    }
    executor_.run([loading = loading_] { loading->build_the_rest(); },
                  [this, from, then = std::move(then)](const Status& status) {
                    conclude();
                    endpoint_.reply(from, status);
                    then();
                  });
  } catch (...) {
    conclude();
    throw;
  }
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

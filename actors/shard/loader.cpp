#include "actors/shard/loader.hpp"

#include "storage/checkpoint/folder.hpp"
#include "storage/definition.hpp"

namespace shardwire {

void Loader::Loading::build(NewTable& table) {
  // Memory that is in use already takes no faults. Pages of files would have to be read first.
  std::unique_ptr<RowTable> rows = std::move(table.replaced);
  if (rows && rows->definition().storage == Storage::memory) {
    rows->forget_rows();
  } else {
    rows = nullptr;
    rows = setting.new_rows(table.held.definition);
  }
  share->fill(*rows);
  table.held.rows = std::move(rows);
}

void Loader::read_manifest(const ReturnAddress& from, const wire::Load& request) {
  const auto reply = std::make_shared<Frame>();
  errands_.run(
      [disk = context_.platform.disk, request, reply] {
        const wire::Manifest manifest = shardwire::read_manifest(*disk, request.folder());
        const auto number =
            request.has_generation() ? std::optional(request.generation()) : std::nullopt;
        const Generation checked(*disk, request.folder(),
                                 choose_generation(manifest, request.folder(), number));
        *reply->header.mutable_generation() = checked.entry();
      },
      [this, from, reply](const Status& status) {
        status.ok() ? endpoint_.reply(from, std::move(*reply)) : endpoint_.reply(from, status);
      });
}

void Loader::prepare(const ReturnAddress& from, const wire::PrepareLoad& request) {
  if (loading_ || request.tables_size() != request.generation().tables_size() ||
      request.shard() >= request.shards() || request.shards() > holdings_.partitions) {
    fail(Code::protocol_error, "a shard cannot make sense of the load");
  }
  const auto loading =
      std::make_shared<Loading>(Holdings{holdings_.data_dir, holdings_.partitions});
  loading->share.emplace(
      Generation(*context_.platform.disk, request.folder(), request.generation()),
      Share::Taker{request.shard(), request.shards(), holdings_.partitions}, loading->stop);
  for (int i = 0; i < request.tables_size(); ++i) {
    const auto& steps = request.generation().tables(i).steps();
    const auto old = holdings_.tables.find(request.tables(i).id());
    loading->tables.push_back(
        {request.tables(i).id(),
         {.definition = from_wire(request.tables(i).definition()).value(),
          .steps = {steps.begin(), steps.end()}},
         old == holdings_.tables.end() || !old->second.rows || old->second.rows->size() == 0});
  }
  loading_ = loading;
  stage_ = Stage::preparing;
  errands_.run([loading] { loading->share->open_own_layers(); },
               [this, from, its = std::weak_ptr(loading)](const Status& status) {
                 if (!status.ok()) return endpoint_.reply(from, status);
                 if (loading_ && loading_ == its.lock()) return verify(from);
                 endpoint_.reply(from, Status(Code::cancelled, "the load was stopped"));
               });
}

void Loader::verify(const ReturnAddress& from) {
  scout_->run([loading = loading_] { (void)loading->share->verify_own_layers(); });
  errands_.run(
      [loading = loading_] {
        for (NewTable& table : loading->tables)
          table.builds_early ? loading->build(table)
                             : loading->share->verify(table.held.definition);
        loading->share->verify_own_layers().value();
      },
      [this, from, its = std::weak_ptr(loading_)](const Status& status) {
        if (status.ok() && loading_ && loading_ == its.lock()) stage_ = Stage::prepared;
        endpoint_.reply(from, status);
      });
}

void Loader::commit(const ReturnAddress& from, Task then) {
  if (!loading_ || stage_ != Stage::prepared) fail(Code::protocol_error, "no load is prepared");
  stage_ = Stage::committing;
  for (NewTable& table : loading_->tables) {
    HeldTable& held = holdings_.tables[table.id];
    table.replaced = std::move(held.rows);
    held = {table.held.definition, std::move(table.held.rows), !table.builds_early,
            std::move(table.held.steps)};
  }
  errands_.run(
      [loading = loading_] {
        for (NewTable& table : loading->tables) {
          if (!table.builds_early) loading->build(table);
        }
      },
      [this, from, then = std::move(then)](const Status& status) {
        for (NewTable& table : loading_->tables) {
          const auto held = holdings_.tables.find(table.id);
          if (table.builds_early || held == holdings_.tables.end()) continue;
          held->second.rows = std::move(table.held.rows);  // After a failure they count as lost.
          held->second.is_loading = false;
        }
        stage_ = Stage::prepared;
        end();
        endpoint_.reply(from, status);
        then();
      });
}

void Loader::end() {
  if (!loading_ || stage_ == Stage::committing) return;
  stop();
  errands_.run([freed_there = std::move(loading_)] {});
}

void Loader::stop() {
  if (loading_) loading_->stop = true;
}

}  // namespace shardwire

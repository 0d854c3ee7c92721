#include "actors/shard/saver.hpp"

#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

// Each pending write holds a piece of about 1 MiB. That is all the memory that a save needs.
constexpr int max_pending_io = 3;

wire::FolderSummary summary_of(const LockedFolder& folder) {
  wire::FolderSummary summary;
  for (const wire::Generation& generation : folder.manifest().generations()) {
    wire::FolderSummary::Entry& entry = *summary.add_generations();
    entry.set_number(generation.number());
    entry.set_id(id_of(generation));
    *entry.mutable_tags() = generation.tags();
  }
  for (wire::Generation::Shard& shard : folder.usable_layers())
    *summary.add_shards() = std::move(shard);
  return summary;
}

wire::Pruned difference(const wire::Manifest& before, const wire::Manifest& after) {
  wire::Pruned pruned;
  for (const wire::Generation& old : before.generations()) {
    if (std::ranges::count(after.generations(), id_of(old), id_of) == 0) pruned.add_ids(id_of(old));
  }
  const std::set<std::string> kept = table_names(after);
  for (const std::string& name : table_names(before)) {
    if (!kept.contains(name)) pruned.add_tables(name);
  }
  return pruned;
}

}  // namespace

void Saver::lock_folder(const ReturnAddress& from, const std::string& folder) {
  holds_folder_ = true;
  executor_.answer(replies_, from,
                   [output = output_, disk = context_.platform.disk, folder](Frame& reply) {
                     output->folder.emplace(*disk, folder).sweep();
                     *reply.header.mutable_folder_summary() = summary_of(*output->folder);
                   });
}

void Saver::open_state(const ReturnAddress& from, const wire::Generation::State& state) {
  executor_.answer(replies_, from,
                   [output = output_, disk = context_.platform.disk, state](Frame& /*reply*/) {
                     output->state.emplace(*disk, output->locked_folder().path(), state);
                   });
}

// The bytes are copied, because a link's buffers may only be used on its loop.
void Saver::write_state(const Request& request) {
  executor_.answer(replies_, request.from,
                   [output = output_, chunk = request.frame.header.write_state(),
                    bytes = copy_of(request.frame.parts[0].span())](Frame& /*reply*/) {
                     if (!output->state || output->state->id() != chunk.file())
                       fail(Code::cancelled, "the save was stopped");
                     output->state->append(chunk.part(), chunk.offset(), bytes.span());
                   });
}

void Saver::write_layer(const ReturnAddress& from, const wire::WriteLayer& request) {
  if (writing_) give_up({Code::protocol_error, "another save has begun"});
  for (const wire::WriteLayer::Table& wanted : request.tables()) {
    const auto table = state_.tables.find(wanted.id());
    if (table == state_.tables.end() || table->second.rows) continue;
    return replies_.reply(
        from, within(fmt::format("table {:?}", table->second.definition.name), rows_lost()));
  }
  const Disk::Path path = layer_path(request.folder(), request.shard(), request.layer());
  writing_ =
      std::make_shared<Writing>(Writing{from, request, path, LayerWriter(request.layer().id())});
  write([output = output_, disk = context_.platform.disk, path] {
    output->file = disk->create(path);
  });
}

void Saver::write_piece() try {
  if (!writing_ || writing_->is_copied || writing_->pending_io >= max_pending_io) return;
  if (writing_->table == writing_->request.tables_size()) return finish_layer();
  copy_piece();
  schedule_piece();
} catch (const std::exception& error) {
  give_up(failure_from(error));
}

void Saver::schedule_piece() {
  next_piece_ = context_.after_polling([this] { write_piece(); });
}

void Saver::copy_piece() {
  Writing& writing = *writing_;
  const wire::WriteLayer::Table& wanted = writing.request.tables(writing.table);
  if (const auto found = state_.tables.find(wanted.id()); found != state_.tables.end()) {
    TableShard& table = found->second;
    const SavedAs saved_as{wanted.saved_name(), wanted.with_optimizer_state()};
    if (!table.rows) rows_lost().value();
    if (!std::exchange(writing.has_begun_table, true)) begin_table(table, saved_as);
    const bool is_finished = writing.writer.write_next(*table.rows);
    if (const Bytes bytes = writing.writer.drain(); !bytes.empty()) {
      writing.size += bytes.size();
      write([output = output_, bytes] { output->append(bytes); });
    }
    if (!is_finished) return;
    finish_table(table, saved_as);
  } else {
    writing.written.add_tables()->set_was_dropped(true);
  }
  ++writing.table;
  writing.has_begun_table = false;
}

// Copying clears the rows' dirty bits, so the last save is forgotten now. If this layer is never
// published, it will not be among the usable ones, and the table's next save will be a full one.
void Saver::begin_table(TableShard& table, const SavedAs& saved_as) {
  Writing& writing = *writing_;
  LastSave last = std::exchange(table.last_save, {});
  const auto is_usable = [&](std::uint64_t id) {
    return std::ranges::count(writing.request.usable_layers(), id, &wire::Generation::Layer::id) !=
           0;
  };
  const bool builds_on_last = last.saved_as == saved_as && last.layers.size() < max_layers &&
                              std::ranges::all_of(last.layers, is_usable);
  writing.writer.begin(*table.rows, saved_as, builds_on_last ? last.layers.back() : 0);
  writing.earlier_layers = std::move(last.layers);
}

void Saver::finish_table(TableShard& table, const SavedAs& saved_as) {
  Writing& writing = *writing_;
  if (writing.writer.is_whole()) writing.earlier_layers.clear();
  writing.chains.insert(writing.earlier_layers);
  table.last_save = {saved_as, writing.earlier_layers};
  table.last_save.layers.push_back(writing.request.layer().id());
  wire::LayerWritten::Table& entry = *writing.written.add_tables();
  entry.set_rows(writing.writer.rows());
  if (table.definition.admit || table.definition.evict)
    *entry.mutable_counts() = to_wire(table.row_counts());
  entry.mutable_steps()->Add(table.steps.begin(), table.steps.end());
}

void Saver::list_layers() {
  Writing& writing = *writing_;
  auto& layers = *writing.written.mutable_shard()->mutable_layers();
  std::vector<std::uint64_t> ids;
  for (const wire::Generation::Layer& layer : writing.request.usable_layers()) {
    const auto uses_it = [&](const auto& chain) {
      return std::ranges::count(chain, layer.id()) != 0;
    };
    if (std::ranges::none_of(writing.chains, uses_it)) continue;
    *layers.Add() = layer;
    ids.push_back(layer.id());
  }
  (*layers.Add() = writing.request.layer()).set_size(writing.size);
  writing.written.set_skips_layers(std::ranges::any_of(writing.chains, [&](const auto& chain) {
    return !std::equal(chain.rbegin(), chain.rend(), ids.rbegin());
  }));
}

void Saver::finish_layer() {
  Writing& writing = *writing_;
  const Bytes bytes = writing.writer.finish();
  writing.size += bytes.size();
  list_layers();
  writing.is_copied = true;
  write(
      [output = output_, disk = context_.platform.disk, bytes, folder = writing.request.folder()] {
        output->append(bytes);
        std::exchange(output->file, nullptr)->sync();
        disk->sync_folder(folder);
      });
}

void Saver::write(Task work) {
  ++writing_->pending_io;
  executor_.run(std::move(work), [this, weak = std::weak_ptr(writing_)](const Status& status) {
    if (weak.expired()) return;
    if (!status.ok()) return give_up(status);
    if (--writing_->pending_io != 0 || !writing_->is_copied) return schedule_piece();
    Frame reply;
    *reply.header.mutable_layer_written() = std::move(writing_->written);
    replies_.reply(std::exchange(writing_, nullptr)->from, std::move(reply));
  });
}

void Saver::give_up(const Status& cause) {
  const std::shared_ptr<Writing> failed = std::move(writing_);
  replies_.reply(failed->from, cause);
  executor_.run([output = output_, disk = context_.platform.disk, path = failed->path] {
    output->file = nullptr;
    disk->remove(path);
  });
}

void Saver::publish(const ReturnAddress& from, const wire::Publish& request) {
  executor_.answer(
      replies_, from, [output = output_, disk = context_.platform.disk, request](Frame& reply) {
        LockedFolder& folder = output->locked_folder();
        wire::Generation generation = request.generation();
        if (output->state) {
          generation.mutable_state()->mutable_file()->set_size(output->state->finish());
          disk->sync_folder(folder.path());
        }
        const wire::Manifest before = folder.manifest();
        folder.publish(generation, static_cast<int>(request.keep()),
                       {request.spared().begin(), request.spared().end()});
        *reply.header.mutable_pruned() = difference(before, folder.manifest());
      });
}

void Saver::avoid_layers_of(const wire::Generation& generation) {
  std::set<std::uint64_t> ids;
  for (const wire::Generation::Shard& shard : generation.shards()) {
    for (const wire::Generation::Layer& layer : shard.layers()) ids.insert(layer.id());
  }
  for (auto& [id, table] : state_.tables) {
    if (std::ranges::any_of(table.last_save.layers,
                            [&](auto layer) { return ids.contains(layer); }))
      table.last_save = {};
  }
}

void Saver::quit() try {
  writing_ = nullptr;
  if (std::exchange(holds_folder_, false))
    executor_.run([output = output_] {
      output->state.reset();
      output->folder.reset();
    });
} catch (const std::bad_alloc&) {
  return;  // The lock is released when the actor is destroyed.
}

void Saver::end() {
  if (writing_) give_up({Code::cancelled, "the save was stopped"});
  if (!std::exchange(holds_folder_, false)) return;
  executor_.run(
      [output = output_] {
        output->state.reset();
        if (auto folder = std::exchange(output->folder, std::nullopt)) folder->sweep();
      },
      [this](const Status& status) {
        if (!status.ok())
          context_.log.warn("old files stay until the next save: {}", status.message());
      });
}

}  // namespace shardwire

#include "actors/shard/saver.hpp"

namespace shardwire {
namespace {

// Each holds a piece of about 1 MiB, which is all the memory that a save takes.
constexpr int max_pending_io = 3;

}  // namespace

void Saver::lock_folder(const ReturnAddress& from, const std::string& folder) {
  holds_folder_ = true;
  executor_.answer(from,
                   [output = output_, disk = context_.platform.disk, folder](wire::Header& reply) {
                     *reply.mutable_generation() = output->folder.emplace(*disk, folder).newest();
                   });
}

void Saver::write_layer(const ReturnAddress& from, const wire::WriteLayer& request) {
  if (writing_) give_up({Code::protocol_error, "another save has begun"});
  for (const auto& [id, table] : state_.tables) {
    if (table.rows) continue;
    return endpoint_.reply(from,
                           within(fmt::format("table {:?}", table.definition.name), rows_lost()));
  }
  const Disk::Path path = layer_path(request.folder(), request.shard(), request.layer());
  // Copying takes the marks off the rows, so only a finished layer can be built on.
  const bool on_last_layer = std::exchange(last_layer_, 0) == request.base() && request.base() != 0;
  writing_ = std::make_shared<Writing>(
      Writing{from, request, path, on_last_layer, LayerWriter(request.layer().id())});
  write([output = output_, disk = context_.platform.disk, path] {
    output->file = disk->create(path);
  });
}

void Saver::go_on() try {
  if (!writing_ || writing_->is_copied || writing_->pending_io >= max_pending_io) return;
  if (writing_->table == writing_->request.tables_size()) return finish_layer();
  copy_piece();
  go_on_soon();
} catch (const std::exception& error) {
  give_up(failure_from(error));
}

// By a timer, so that the loop looks at its links in between.
void Saver::go_on_soon() {
  next_piece_ = context_.loop.at(context_.loop.now(), [this] { context_.self.send(Alarm{}); });
}

void Saver::copy_piece() {
  Writing& it = *writing_;
  const std::uint64_t id = it.request.tables(it.table);
  if (const auto found = state_.tables.find(id); found != state_.tables.end()) {
    const TableShard& table = found->second;
    if (!table.rows) rows_lost().value();
    if (!std::exchange(it.has_begun_table, true)) it.writer.begin(*table.rows, it.on_last_layer);
    const bool is_finished = it.writer.go_on(*table.rows);
    if (const Bytes bytes = it.writer.drain(); !bytes.empty()) {
      it.written.set_size(it.written.size() + bytes.size());
      write([output = output_, bytes] { output->append(bytes); });
    }
    if (!is_finished) return;
    wire::LayerWritten::Table& entry = *it.written.add_tables();
    entry.set_rows(it.writer.rows());
    entry.mutable_steps()->Add(table.steps.begin(), table.steps.end());
  } else {
    it.written.add_tables()->set_was_dropped(true);
  }
  ++it.table;
  it.has_begun_table = false;
}

void Saver::finish_layer() {
  Writing& it = *writing_;
  const Bytes bytes = it.writer.finish();
  it.written.set_size(it.written.size() + bytes.size());
  it.written.set_whole(it.writer.is_whole());
  it.is_copied = true;
  write([output = output_, disk = context_.platform.disk, bytes, folder = it.request.folder()] {
    output->append(bytes);
    std::exchange(output->file, nullptr)->sync();
    disk->sync_folder(folder);
  });
}

void Saver::write(Task work) {
  ++writing_->pending_io;
  executor_.run(std::move(work), [this, its = std::weak_ptr(writing_)](const Status& status) {
    if (its.expired()) return;
    if (!status.ok()) return give_up(status);
    if (--writing_->pending_io != 0 || !writing_->is_copied) return go_on_soon();
    last_layer_ = writing_->request.layer().id();
    Frame reply;
    *reply.header.mutable_layer_written() = std::move(writing_->written);
    endpoint_.reply(std::exchange(writing_, nullptr)->from, std::move(reply));
  });
}

void Saver::give_up(const Status& cause) {
  const std::shared_ptr<Writing> failed = std::move(writing_);
  endpoint_.reply(failed->from, cause);
  executor_.run([output = output_, disk = context_.platform.disk, path = failed->path] {
    output->file = nullptr;
    disk->remove(path);
  });
}

void Saver::publish(const ReturnAddress& from, const wire::Publish& request) {
  executor_.answer(from, [output = output_, request](wire::Header& /*reply*/) {
    if (!output->folder) fail(Code::protocol_error, "it has locked no folder");
    output->folder->publish(request.generation(), static_cast<int>(request.keep()));
  });
}

void Saver::quit() try {
  writing_ = nullptr;
  if (std::exchange(holds_folder_, false))
    executor_.run([output = output_] { output->folder.reset(); });
} catch (const std::bad_alloc&) {
  return;  // The lock ends with the actor.
}

void Saver::end() {
  if (writing_) give_up({Code::cancelled, "the save was stopped"});
  if (!std::exchange(holds_folder_, false)) return;
  executor_.run(
      [output = output_] {
        if (auto folder = std::exchange(output->folder, std::nullopt)) folder->sweep();
      },
      [this](const Status& status) {
        if (!status.ok())
          context_.log.warn("old files stay until the next save: {}", status.message());
      });
}

}  // namespace shardwire

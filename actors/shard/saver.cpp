#include "actors/shard/saver.hpp"

namespace shardwire {
namespace {

// Each pending write holds a piece of about 1 MiB. That is all the memory that a save needs.
constexpr int max_pending_io = 3;

}  // namespace

void Saver::lock_folder(const ReturnAddress& from, const std::string& folder) {
  holds_folder_ = true;
  executor_.answer(endpoint_, from,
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
  // Copying clears the rows' dirty bits. So if this layer fails, the next one must be a full layer.
  const bool on_last_layer = std::exchange(last_layer_, 0) == request.base() && request.base() != 0;
  writing_ = std::make_shared<Writing>(
      Writing{from, request, path, on_last_layer, LayerWriter(request.layer().id())});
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

// An alarm, unlike a message, lets the loop poll its links between pieces.
void Saver::schedule_piece() {
  next_piece_ = context_.at(context_.loop.now(), [this] { write_piece(); });
}

void Saver::copy_piece() {
  Writing& writing = *writing_;
  const std::uint64_t id = writing.request.tables(writing.table);
  if (const auto found = state_.tables.find(id); found != state_.tables.end()) {
    const TableShard& table = found->second;
    if (!table.rows) rows_lost().value();
    if (!std::exchange(writing.has_begun_table, true))
      writing.writer.begin(*table.rows, writing.on_last_layer);
    const bool is_finished = writing.writer.write_next(*table.rows);
    if (const Bytes bytes = writing.writer.drain(); !bytes.empty()) {
      writing.written.set_size(writing.written.size() + bytes.size());
      write([output = output_, bytes] { output->append(bytes); });
    }
    if (!is_finished) return;
    wire::LayerWritten::Table& entry = *writing.written.add_tables();
    entry.set_rows(writing.writer.rows());
    entry.mutable_steps()->Add(table.steps.begin(), table.steps.end());
  } else {
    writing.written.add_tables()->set_was_dropped(true);
  }
  ++writing.table;
  writing.has_begun_table = false;
}

void Saver::finish_layer() {
  Writing& writing = *writing_;
  const Bytes bytes = writing.writer.finish();
  writing.written.set_size(writing.written.size() + bytes.size());
  writing.written.set_whole(writing.writer.is_whole());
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
  executor_.answer(endpoint_, from, [output = output_, request](wire::Header& /*reply*/) {
    if (!output->folder) fail(Code::protocol_error, "it has locked no folder");
    output->folder->publish(request.generation(), static_cast<int>(request.keep()));
  });
}

void Saver::quit() try {
  writing_ = nullptr;
  if (std::exchange(holds_folder_, false))
    executor_.run([output = output_] { output->folder.reset(); });
} catch (const std::bad_alloc&) {
  return;  // The lock is released when the actor is destroyed.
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

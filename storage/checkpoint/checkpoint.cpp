#include <shardwire/checkpoint.hpp>

#include "proto/failure.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/checkpoint/layered_table.hpp"

namespace shardwire {
namespace {

std::vector<std::uint64_t> numbers_in(const wire::Manifest& manifest) {
  std::vector<std::uint64_t> numbers;
  for (const wire::Generation& entry : manifest.generations()) numbers.push_back(entry.number());
  return numbers;
}

}  // namespace

const TableDefinition& SavedTable::definition() const { return table_->definition(); }

std::uint64_t SavedTable::count() const { return table_->count(); }

Status SavedTable::pull(std::span<const Key> keys, std::span<float> rows,
                        std::span<std::uint8_t> found) const try {
  const std::size_t dim = definition().dim;
  if (rows.size() != keys.size() * dim) {
    return failure(Code::invalid_argument, "{} keys of dim {} need {} floats, not {}", keys.size(),
                   dim, keys.size() * dim, rows.size());
  }
  if (!found.empty() && found.size() != keys.size()) {
    return failure(Code::invalid_argument, "{} keys need as many found flags, not {}", keys.size(),
                   found.size());
  }
  table_->pull(keys, rows, found);
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

Result<RowBatch> SavedTable::scan(Cursor& cursor) const try {
  const auto& shards = table_->parts();
  for (; cursor.shard_ < shards.size(); ++cursor.shard_, cursor.layer_ = 0) {
    const std::span parts = shards[cursor.shard_];
    for (; cursor.layer_ < parts.size(); ++cursor.layer_, cursor.position_ = 0) {
      const std::span<const Block> blocks = parts[cursor.layer_].blocks();
      if (cursor.position_ >= blocks.size()) continue;
      RowBatch batch = table_->rows_of(parts.subspan(cursor.layer_), blocks[cursor.position_]);
      ++cursor.position_;
      return batch;
    }
  }
  cursor.done_ = true;
  return RowBatch();
} catch (const std::exception& error) {
  return failure_from(error);
}

Checkpoint::Checkpoint(std::shared_ptr<const Generation> generation)
    : generation_(std::move(generation)) {
  for (int number = 0; number < generation_->entry().tables_size(); ++number)
    tables_.push_back(SavedTable(std::make_shared<LayeredTable>(generation_, number)));
}

Checkpoint open_checkpoint(Disk& disk, const Disk::Path& folder,
                           std::optional<std::uint64_t> generation) {
  while (true) {
    const wire::Manifest manifest = read_manifest(disk, folder);
    const wire::Generation& entry = choose_generation(manifest, folder, generation);
    try {
      const auto opened = std::make_shared<Generation>(folder, entry);
      for (std::size_t shard = 0; shard < opened->shards(); ++shard) opened->open(disk, shard);
      return Checkpoint(opened);
    } catch (const Error&) {
      // Retry if the manifest has changed, because a concurrent save may have pruned the files.
      if (numbers_in(read_manifest(disk, folder)) == numbers_in(manifest)) throw;
    }
  }
}

Result<Checkpoint> Checkpoint::open(const std::filesystem::path& folder,
                                    std::optional<std::uint64_t> generation) try {
  return open_checkpoint(*real_disk(), folder, generation);
} catch (const std::exception& error) {
  return failure_from(error);
}

Result<std::vector<std::uint64_t>> Checkpoint::generations(
    const std::filesystem::path& folder) try {
  return numbers_in(read_manifest(*real_disk(), folder));
} catch (const std::exception& error) {
  return failure_from(error);
}

std::uint64_t Checkpoint::generation() const { return generation_->entry().number(); }

const std::string& Checkpoint::blob() const { return generation_->entry().blob(); }

Result<SavedTable> Checkpoint::table(std::string_view name) const {
  for (const SavedTable& table : tables_) {
    if (table.definition().name == name) return table;
  }
  return failure(Code::not_found, "the checkpoint has no table {:?}", name);
}

std::vector<Checkpoint::File> Checkpoint::files() const {
  std::vector<File> files;
  for (int shard = 0; shard < generation_->entry().shards_size(); ++shard) {
    const Layer* layer = generation_->layers(shard).data();
    for (const wire::Generation::Layer& entry : generation_->entry().shards(shard).layers())
      files.push_back({layer++->path(), entry.size(), entry.generation()});
  }
  return files;
}

Status Checkpoint::verify() const try {
  for (std::size_t shard = 0; shard < generation_->shards(); ++shard) {
    for (const Layer& layer : generation_->layers(shard)) layer.verify();
  }
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire

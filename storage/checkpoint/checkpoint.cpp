#include <shardwire/checkpoint.hpp>

#include "proto/failure.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/checkpoint/layered_table.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

std::vector<std::uint64_t> numbers_in(const wire::Manifest& manifest) {
  std::vector<std::uint64_t> numbers;
  for (const wire::Generation& entry : manifest.generations()) numbers.push_back(entry.number());
  return numbers;
}

Status set_tag(const Generation& generation, std::string_view tag, bool is_wanted) try {
  validate_name("tag", tag).value();
  const std::shared_ptr<Disk> disk = real_disk();
  LockedFolder folder(*disk, generation.folder(), LockedFolder::Purpose::tag);
  wire::Manifest manifest = folder.manifest();
  auto& all = *manifest.mutable_generations();
  const auto found = std::ranges::find(all, id_of(generation.entry()), id_of);
  const std::uint64_t number = generation.entry().number();
  if (found == all.end())
    fail(Code::not_found, "generation {} of {:?} has been pruned", number, folder.path().native());
  if (!is_wanted && std::ranges::count(found->tags(), tag) == 0)
    fail(Code::not_found, "generation {} has no tag {:?}", number, tag);
  remove_tag(manifest, tag);
  if (is_wanted) found->add_tags(std::string(tag));
  folder.write_manifest(std::move(manifest));
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace

const TableDefinition& SavedTable::definition() const { return table_->definition(); }

std::uint64_t SavedTable::count() const { return table_->count(); }

bool SavedTable::lacks_optimizer_state() const { return table_->lacks_optimizer_state(); }

RowCounts SavedTable::row_counts() const { return from_wire(table_->counts()); }

Status SavedTable::pull(std::span<const Key> keys, std::span<float> rows,
                        std::span<std::uint8_t> found) const {
  return table_->pull(keys, rows, found);
}

Status SavedTable::pull_bags(const Bags& bags, std::span<float> vectors) const {
  return table_->pull_bags(bags, vectors);
}

Result<RowBatch> SavedTable::scan(Cursor& cursor) const { return next_batch(cursor, false); }

Result<RowBatch> SavedTable::scan_with_optimizer_state(Cursor& cursor) const {
  if (!lacks_optimizer_state()) return next_batch(cursor, true);
  return failure(Code::invalid_argument, "table {:?} was saved without its optimizer state",
                 definition().name);
}

Result<RowBatch> SavedTable::next_batch(Cursor& cursor, bool with_state) const try {
  const auto& shards = table_->parts();
  for (; cursor.shard_ < shards.size(); ++cursor.shard_, cursor.layer_ = 0) {
    const std::span parts = shards[cursor.shard_];
    for (; cursor.layer_ < parts.size(); ++cursor.layer_, cursor.position_ = 0) {
      const std::span<const Block> blocks = parts[cursor.layer_].blocks();
      if (cursor.position_ >= blocks.size()) continue;
      RowBatch batch =
          table_->rows_of(parts.subspan(cursor.layer_), blocks[cursor.position_], with_state);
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
                           std::optional<std::uint64_t> generation, std::string_view tag) {
  while (true) {
    const wire::Manifest manifest = read_manifest(disk, folder);
    const wire::Generation& entry = choose_generation(manifest, folder, generation, tag);
    try {
      const auto opened = std::make_shared<Generation>(folder, entry);
      for (std::size_t shard = 0; shard < opened->shards(); ++shard) opened->open(disk, shard);
      opened->open_state(disk);
      return Checkpoint(opened);
    } catch (const Error&) {
      // Retry if the manifest has changed, because a concurrent save may have pruned the files.
      if (numbers_in(read_manifest(disk, folder)) == numbers_in(manifest)) throw;
    }
  }
}

Result<Checkpoint> Checkpoint::open(const std::filesystem::path& folder,
                                    std::optional<std::uint64_t> generation) try {
  return open_checkpoint(*real_disk(), folder, generation, "");
} catch (const std::exception& error) {
  return failure_from(error);
}

Result<Checkpoint> Checkpoint::open_tag(const std::filesystem::path& folder,
                                        std::string_view tag) try {
  validate_name("tag", tag).value();
  return open_checkpoint(*real_disk(), folder, std::nullopt, tag);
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

Result<UserState> Checkpoint::state() const try {
  const std::optional<StateFile>& file = generation_->state();
  return file ? file->read_all() : UserState();
} catch (const std::exception& error) {
  return failure_from(error);
}

std::map<std::string, std::uint64_t> Checkpoint::state_sizes() const {
  std::map<std::string, std::uint64_t> sizes;
  for (const auto& part : generation_->entry().state().parts()) sizes[part.name()] = part.size();
  return sizes;
}

std::vector<std::string> Checkpoint::tags() const {
  return {generation_->entry().tags().begin(), generation_->entry().tags().end()};
}

Status Checkpoint::add_tag(std::string_view tag) const { return set_tag(*generation_, tag, true); }

Status Checkpoint::remove_tag(std::string_view tag) const {
  return set_tag(*generation_, tag, false);
}

Result<SavedTable> Checkpoint::table(std::string_view name) const {
  std::vector<std::string> names;
  for (const SavedTable& table : tables_) {
    if (table.definition().name == name) return table;
    names.push_back(table.definition().name);
  }
  return failure(Code::not_found, "the checkpoint has no table {:?}; its tables are {}", name,
                 list_names(names));
}

std::vector<Checkpoint::File> Checkpoint::files() const {
  std::vector<File> files;
  for (int shard = 0; shard < generation_->entry().shards_size(); ++shard) {
    const Layer* layer = generation_->layers(shard).data();
    for (const wire::Generation::Layer& entry : generation_->entry().shards(shard).layers())
      files.push_back({layer++->path(), entry.size(), entry.generation()});
  }
  if (const std::optional<StateFile>& state = generation_->state())
    files.push_back({state->path(), generation_->entry().state().file().size(), generation()});
  return files;
}

Status Checkpoint::verify() const try {
  for (std::size_t shard = 0; shard < generation_->shards(); ++shard) {
    for (const Layer& layer : generation_->layers(shard)) layer.verify();
  }
  if (const std::optional<StateFile>& state = generation_->state()) state->verify();
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire

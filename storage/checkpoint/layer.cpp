#include "storage/checkpoint/layer.hpp"

#include "proto/failure.hpp"

namespace shardwire {

Layer::Layer(Disk& disk, Disk::Path path, const wire::Generation::Layer& expected,
             ReadAhead read_ahead)
    : CheckpointFile(disk, std::move(path), expected, read_ahead) {
  const auto where = array<std::uint64_t>(size() - (2 * sizeof(std::uint64_t)), 2);
  const auto text = array<char>(where[0], where[1]);
  wire::Contents contents;
  if (!parse_stored(text, contents)) {
    throw_about_file({Code::damaged, "its list of tables cannot be parsed"});
  }
  for (const wire::Contents::Table& table : contents.tables()) tables_[table.name()] = table;
}

const wire::Contents::Table& Layer::table(const std::string& name) const {
  const auto found = tables_.find(name);
  if (found == tables_.end()) throw_about_file(failure(Code::damaged, "it lacks table {:?}", name));
  return found->second;
}

std::optional<std::uint32_t> Layer::find(const Block& block, Key key, std::uint64_t hash) const {
  std::uint64_t probe = block.first_probe(hash);
  for (std::uint64_t left = block.index_size(); left > 0; --left) {
    const std::uint32_t entry = entry_at(block, probe);
    if (entry == 0) break;
    if (entry > block.keys()) throw_about_file({Code::damaged, "an index points past its keys"});
    if (array<Key>(block.keys_at + ((entry - 1) * sizeof(Key)), 1)[0] == key) return entry - 1;
    probe = block.probe_after(probe);
  }
  return std::nullopt;
}

void Layer::prefetch_probe(const Block& block, std::uint64_t hash) const {
  prefetch(block.index_at + (block.first_probe(hash) * sizeof(std::uint32_t)));
}

void Layer::prefetch_key(const Block& block, std::uint64_t hash) const {
  std::uint64_t probe = block.first_probe(hash);
  for (int tries = 0; tries < 3; ++tries, probe = block.probe_after(probe)) {
    const std::uint32_t entry = entry_at(block, probe);
    if (entry == 0) return;
    prefetch(block.keys_at + ((entry - 1) * sizeof(Key)));
  }
}

std::uint32_t Layer::entry_at(const Block& block, std::uint64_t probe) const {
  return array<std::uint32_t>(block.index_at + (probe * sizeof(std::uint32_t)), 1)[0];
}

}  // namespace shardwire

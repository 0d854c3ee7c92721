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

}  // namespace shardwire

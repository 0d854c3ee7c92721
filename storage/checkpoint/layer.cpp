#include "storage/checkpoint/layer.hpp"

#include <limits>

#include "proto/failure.hpp"
#include "storage/memory/paging.hpp"

namespace shardwire {

Status about_file(const Disk::Path& file, const Status& status) {
  const bool is_damaged = status.code() == Code::damaged;
  return within(fmt::format("{:?}{}", file.native(), is_damaged ? " is damaged" : ""), status);
}

bool parse_stored(std::span<const char> bytes, google::protobuf::MessageLite& message) {
  return bytes.size() <= std::numeric_limits<int>::max() &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

ReadStream open_stream(Disk& disk, const Disk::Path& file) try {
  Result<ReadStream> stream = ReadStream::open(disk.map(file));
  about_file(file, stream.status()).value();
  return std::move(stream).value();
} catch (const Error& error) {
  // Callers take `not_found` to mean that nothing was saved, and start afresh.
  if (error.status().code() == Code::not_found) fail(Code::damaged, "{}", error.status().message());
  throw;
}

Layer::Layer(Disk& disk, Disk::Path path, const wire::Generation::Layer& expected)
    : path_(std::move(path)), stream_(open_stream(disk, path_)) {
  if (stream_.id() != expected.id() || stream_.bytes_.size() != expected.size())
    throw_about_file({Code::damaged, "it is not the file that the manifest lists"});
  const auto where = array<std::uint64_t>(stream_.end() - (2 * sizeof(std::uint64_t)), 2);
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

std::span<const std::byte> Layer::if_unverified(std::uint64_t position, std::size_t size) const {
  const bool exists = position < stream_.end() && size <= stream_.end() - position;
  if (!exists || (stream_.is_verified(position) && stream_.is_verified(position + size - 1)))
    return {};
  return stream_.bytes_.span().subspan(position, size);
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

void Layer::expect_one_pass() const { shardwire::expect_one_pass(stream_.bytes_.span()); }

std::uint32_t Layer::entry_at(const Block& block, std::uint64_t probe) const {
  return array<std::uint32_t>(block.index_at + (probe * sizeof(std::uint32_t)), 1)[0];
}

void Layer::throw_about_file(const Status& status) const { throw Error(about_file(path_, status)); }

}  // namespace shardwire

#include "storage/checkpoint/layer_writer.hpp"

#include <tuple>

namespace shardwire {
namespace {

// The most work for one `write_next`, during which the shard serves no requests.
constexpr std::size_t piece_bytes = std::size_t{1} << 20U;
constexpr std::size_t piece_keys = 65'536;

// Each round gives every key that has no entry yet one more probe. Unlike a loop of probes for each
// key, that has no branch to mispredict.
void build_index(const Block& block, std::span<const Key> keys, std::span<std::uint32_t> index) {
  struct Attempt {
    std::uint32_t entry;
    std::uint32_t probe;
  };
  std::ranges::fill(index, 0);
  std::vector<Attempt> attempts(keys.size());
  for (std::uint32_t i = 0; i < keys.size(); ++i)
    attempts[i] = {i + 1, static_cast<std::uint32_t>(block.first_probe(hash_key(keys[i])))};
  const Block shape = block;  // A copy stays in registers.
  while (!attempts.empty()) {
    std::size_t failed = 0;
    for (const auto [entry, probe] : attempts) {
      const std::uint32_t old = index[probe];
      const std::uint32_t is_vacant = old == 0 ? 1 : 0;
      index[probe] = old | (entry & -is_vacant);
      attempts[failed] = {entry, static_cast<std::uint32_t>(shape.probe_after(probe))};
      failed += 1 - is_vacant;
    }
    attempts.resize(failed);
  }
}

std::pair<std::uint64_t, MutableBytes> add_values(WriteStream& stream, RowFormat format,
                                                  std::size_t rows) {
  const auto as_bytes = [](const auto& array) {
    return std::pair(array.first, array.second.template as<std::byte>());
  };
  return format.is_narrow() ? as_bytes(stream.add_array<std::uint16_t>(rows * format.width))
                            : as_bytes(stream.add_array<float>(rows * format.width));
}

}  // namespace

void LayerWriter::begin(RowTable& table, SavedAs saved_as, std::uint64_t base) {
  saved_as_ = std::move(saved_as);
  base_ = table.changes() == nullptr ? 0 : base;
  if (is_whole()) table.track_changes();
  position_ = 0;
  rows_ = 0;
  blocks_.clear();
  usages_at_.clear();
  next_sketch_block_ = {};
  sketch_blocks_.clear();
}

bool LayerWriter::write_next(RowTable& table) {
  // If the record of changes is gone, as after a clear, start again and write all rows.
  if (!is_whole() && table.changes() == nullptr) begin(table, saved_as_, 0);
  const ScanPosition end = table.partitioner().end();
  for (std::size_t seen = 0; position_ < end;) {
    if (stream_.held() >= piece_bytes || seen >= piece_keys) return false;
    ScanRange range = next_range(table);
    position_ = range.next;
    seen += range.keys.size();
    write_block(table, range);
  }
  if (table.sketch() != nullptr && !write_sketch(*table.sketch(), table.partitioner().partitions()))
    return false;
  wire::Contents::Table& entry = *contents_.add_tables();
  if (table.sketch() != nullptr) {
    entry.set_sketch_at(stream_.write_array<SketchBlock>(sketch_blocks_));
    entry.set_sketch_blocks(sketch_blocks_.size());
  }
  if (table.evictor() != nullptr) {
    entry.set_usages_at(stream_.write_array<std::uint64_t>(usages_at_));
    entry.set_usage_clock(table.evictor()->usage().clock());
  }
  entry.set_name(saved_as_.name);
  entry.set_whole(is_whole());
  entry.set_base(base_);
  entry.set_blocks_at(stream_.write_array<Block>(blocks_));
  entry.set_blocks(blocks_.size());
  return true;
}

// Also counts the table's rows in that range.
ScanRange LayerWriter::next_range(RowTable& table) {
  const auto partition = static_cast<std::uint32_t>(position_ >> position_bits);
  std::optional<std::vector<Key>> listed;
  if (!is_whole() && position_ == ScanPosition{partition} << position_bits)
    listed = table.changes()->take_list(partition, table.rows_in(piece_bytes), table.size());
  if (!listed) {
    ScanRange range = table.range_from(position_, piece_bytes);
    rows_ += range.keys.size();
    return range;
  }
  ScanRange range{position_, ScanPosition{partition + 1} << position_bits, std::move(*listed)};
  range.rows.resize(range.keys.size());
  table.find(range.keys, range.rows);
  rows_ += table.size_of(partition);
  return range;
}

// A save copies one range of the scan order at a time, taking its rows, dirty bits and erased keys
// atomically. Later changes to that range go into the next save.
void LayerWriter::write_block(RowTable& table, ScanRange& range) {
  auto& [first, next, keys, ids] = range;
  if (!is_whole()) {
    UnsavedChanges& changes = *table.changes();
    std::size_t kept = 0;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      keys[kept] = keys[i];
      ids[kept] = ids[i];
      kept += changes.take(ids[i]) ? 1 : 0;
    }
    keys.resize(kept);
    ids.resize(kept);
    const std::vector<Key> erased = changes.take_erased(range);
    keys.insert(keys.end(), erased.begin(), erased.end());
  }
  if (keys.empty()) return;

  Block& block = blocks_.emplace_back();
  block.position = first;
  block.rows = static_cast<std::uint32_t>(ids.size());
  block.erased = static_cast<std::uint32_t>(keys.size() - ids.size());
  block.keys_at = stream_.write_array<Key>(keys);
  View<std::uint32_t> index;
  View<std::uint64_t> usage;
  MutableBytes rows;
  MutableBytes states;
  const RowLayout& layout = table.layout();
  std::tie(block.index_at, index) = stream_.add_array<std::uint32_t>(block.index_size());
  std::tie(block.rows_at, rows) = add_values(stream_, layout.row, ids.size());
  std::tie(block.states_at, states) =
      add_values(stream_, layout.state, saved_as_.with_optimizer_state ? ids.size() : 0);
  if (table.evictor() != nullptr)
    std::tie(usages_at_.emplace_back(), usage) = stream_.add_array<std::uint64_t>(ids.size());
  build_index(block, keys, index.span());
  table.copy_out(ids, rows.span(), states.span(), usage.span());
}

// Returns true once all is written. Even an incremental save has the whole sketch.
bool LayerWriter::write_sketch(const AdmissionSketch& sketch, std::uint32_t partitions) {
  for (SketchBlock& next = next_sketch_block_; next.partition < partitions;) {
    if (stream_.held() >= piece_bytes) return false;
    const auto all = sketch.slots(next.partition);
    const auto rest = all.subspan(std::min<std::size_t>(next.first, all.size()));
    const auto slots =
        rest.first(std::min(rest.size(), piece_bytes / sizeof(AdmissionSketch::Slot)));
    if (slots.empty()) {
      next = {next.partition + 1, 0, 0, 0};
      continue;
    }
    next.count = static_cast<std::uint32_t>(slots.size());
    next.slots_at = stream_.write_array(slots);
    sketch_blocks_.push_back(next);
    next.first += next.count;
  }
  return true;
}

Bytes LayerWriter::drain() { return stream_.held() >= piece_bytes ? stream_.drain() : Bytes(); }

Bytes LayerWriter::finish() {
  const std::string contents = contents_.SerializeAsString();
  stream_.write(stream_.write_array<char>(contents));
  stream_.write(std::uint64_t{contents.size()});
  return stream_.finish();
}

}  // namespace shardwire

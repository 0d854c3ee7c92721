// A libFuzzer target. The input is a list of changes to the files of a small checkpoint, which is
// then read in every way. Most inputs get new checksums, or these would catch every change.
#include <cstring>
#include <numeric>

#include "storage/checkpoint/shard_restore.hpp"
#include "tests/storage/checkpoint/saved_by_hand.hpp"

namespace shardwire {
namespace {

using Files = std::vector<std::pair<Disk::Path, std::vector<std::byte>>>;

constexpr std::size_t key_count = 12;
constexpr std::size_t stream_header_bytes = 16;

Files make_sound_files(const TableDefinition& definition) {
  SavedByHand by_hand;
  RowTable table(definition, 3);
  for (const Key first : {0, 4}) {
    std::vector<Key> keys(8);
    std::iota(keys.begin(), keys.end(), first);
    table.apply({Write::Kind::add, keys, std::vector(keys.size() * 2, 1.0F)}).value();
    table.apply({Write::Kind::add, std::span(keys).first(5), std::vector(10, 1.0F)}).value();
    table.evict(SIZE_MAX);
    table.apply({Write::Kind::erase, std::array<Key, 1>{first / 2}}).value();
    // Only the last save has a state, since an older one would leave a file that nothing reads.
    if (first != 0) by_hand.state = "the dense weights";
    by_hand.save(table);
  }
  Files files;
  for (const auto& [name, size] : by_hand.disk.list(SavedByHand::folder)) {
    const Disk::Path path = Disk::Path(SavedByHand::folder) / name;
    const Bytes bytes = by_hand.disk.map(path);
    files.emplace_back(path, std::vector(bytes.data(), bytes.data() + size));
  }
  return files;
}

/// `changed`, with checksums that fit it.
std::vector<std::byte> reseal(std::span<const std::byte> sound,
                              std::span<const std::byte> changed) {
  const ReadStream original = ReadStream::open(copy_of(sound)).value();
  WriteStream stream(original.id());
  for (std::size_t at = stream_header_bytes; at < original.end(); at += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &changed[at], sizeof word);
    stream.write(word);
  }
  const Bytes bytes = stream.finish();
  return {bytes.data(), bytes.data() + bytes.size()};
}

void serve(Disk& disk) {
  const Checkpoint checkpoint = open_checkpoint(disk, SavedByHand::folder, {}, "");
  for (const SavedTable& table : checkpoint.tables()) {
    std::vector<float> row(table.definition().dim);
    for (Key key = 0; key <= key_count; ++key) table.pull({&key, 1}, row).value();
    for (Cursor cursor; !cursor.done();) {
      const RowBatch batch = table.scan(cursor).value();
      if (batch.rows.size() != batch.keys.size() * row.size()) std::abort();
      (void)copy_of(std::as_bytes(batch.rows.span()));
    }
    for (Cursor cursor; !cursor.done();) table.scan_with_optimizer_state(cursor).value();
    table.pull_bags({std::array<Key, 2>{1, 5}, std::array<std::uint64_t, 1>{}}, row).value();
  }
  checkpoint.state().value();
  checkpoint.verify().value();
}

void load(Disk& disk, const ShardRestore::Target& taker) {
  const std::atomic<bool> stop = false;
  const wire::Manifest manifest = read_manifest(disk, SavedByHand::folder);
  const Generation generation(SavedByHand::folder, choose_generation(manifest, "", {}));
  ShardRestore restore(disk, generation, taker, stop);
  restore.open_own_files();
  if (restore.state()) restore.state()->read(0, 1, 3);
  for (TableDefinition definition : generation.definitions()) {
    definition.storage = Storage::memory;
    RowTable table(definition, taker.partitions);
    restore.fill(table, {definition.name});
    restore.merge(table, {definition.name, false});
    const std::array<Key, 2> keys{7, 11};
    if (definition.dim == 2) table.apply({Write::Kind::add, keys, std::array<float, 4>{}}).value();
    if (table.evictor() != nullptr) table.evictor()->pass_steps(3);
    table.evict(SIZE_MAX);
    for (ScanPosition position = 0; position < table.partitioner().end();) table.scan(position);
  }
}

void read_changed(std::span<const std::uint8_t> input) {
  static const std::array all_sound{
      make_sound_files({.name = "t", .dim = 2, .optimizer = RowWiseAdagrad{}}),
      make_sound_files({.name = "t",
                        .dim = 2,
                        .optimizer = RowWiseAdam{},
                        .dtype = Dtype::fp16,
                        .state_dtype = Dtype::bf16,
                        .admit = MinCount{2, 200},
                        .evict = LeastFrequent{6}}),
      make_sound_files({.name = "t", .dim = 2, .dtype = Dtype::bf16, .evict = Idle{.steps = 2}})};
  const Files& sound = all_sound.at(input.empty() ? 0 : input.back() % all_sound.size());
  Files files = sound;
  const bool keeps_checksums = input.size() % 4 == 3;
  for (; input.size() >= 4; input = input.subspan(4)) {
    std::vector<std::byte>& bytes = files[input[0] % files.size()].second;
    bytes[((input[1] * 256U) + input[2]) % bytes.size()] = std::byte{input[3]};
  }
  SimulatedDisk disk;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const auto& [path, bytes] = files[i];
    disk.create(path)->append(keeps_checksums ? bytes : reseal(sound[i].second, bytes));
  }
  const auto attempt = [&](const auto& read) {
    try {
      read();
      return true;
    } catch (const Error& error) {
      if (files == sound || error.status().code() == Code::out_of_memory) std::abort();
      return false;
    }
  };
  if (attempt([&] { serve(disk); }) && keeps_checksums && files != sound) std::abort();
  attempt([&] { load(disk, {0, 1, 3}); });
  attempt([&] { load(disk, {1, 2, 4, true}); });
}

}  // namespace
}  // namespace shardwire

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  shardwire::read_changed({data, size});
  return 0;
}

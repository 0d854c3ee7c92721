#include "actors/shard/moved_rows.hpp"

#include <shardwire/resource.hpp>

#include "actors/config/settings.hpp"

namespace shardwire {
namespace {

constexpr std::size_t slots_per_frame = std::size_t{1} << 18U;

wire::MovedRows& add_frame(std::deque<Frame>& frames, std::uint64_t table) {
  wire::MovedRows& header = *frames.emplace_back().header.mutable_moved_rows();
  header.set_table(table);
  return header;
}

MutableBytes allocate_from(const SegmentPool* pool, std::size_t bytes) {
  MutableBytes room;
  if (pool != nullptr && bytes >= least_lent_bytes) room = pool->take(bytes);
  return room.empty() ? allocate_bytes(bytes) : room;
}

void check_moved(bool is_well_formed) {
  if (!is_well_formed) fail(Code::protocol_error, "a shard received malformed rows");
}

void take_staged(TableShard& table, const Frame& frame) {
  const std::uint32_t rank = frame.header.moved_rows().rank();
  const auto keys = frame.parts[0].span_of<const Key>();
  const auto sums = frame.parts[1].span_of<const float>();
  check_moved(rank < max_workers && sums.size() == keys.size() * table.definition.dim);
  table.staged.put(rank, table.definition.dim, keys, sums);
}

void take_sketch(RowTable& rows, const Frame& frame) {
  const wire::MovedRows& header = frame.header.moved_rows();
  check_moved(rows.sketch() != nullptr &&
              header.sketch_partition() < rows.partitioner().partitions());
  const auto from = frame.parts[0].span_of<const AdmissionSketch::Slot>();
  const auto to = rows.sketch()->make_slots(header.sketch_partition());
  check_moved(header.first_slot() <= to.size() && from.size() <= to.size() - header.first_slot());
  std::ranges::copy(from, to.subspan(header.first_slot()).begin());
}

void take_records(RowTable& rows, const Frame& frame) {
  const wire::MovedRows& header = frame.header.moved_rows();
  const auto words = frame.parts[0].span_of<const std::uint64_t>();
  const std::size_t count = header.rows();
  const std::size_t stored = header.only_usage() ? 0 : count;
  const std::size_t usage_words = rows.evictor() != nullptr ? count : 0;
  const RowLayout& layout = rows.layout();
  check_moved(words.size() == count + header.erased() + usage_words + header.refused() &&
              frame.parts[1].size() == stored * layout.row.bytes() &&
              frame.parts[2].size() == stored * layout.state.bytes() &&
              (rows.evictor() != nullptr || !header.only_usage()) &&
              (rows.sketch() != nullptr || header.refused() == 0));
  const bool is_copy = frame.header.has_record();
  if (is_copy && rows.evictor() != nullptr && header.usage_clock() != 0)
    rows.evictor()->follow_clock(header.usage_clock());
  const auto usage = words.subspan(count + header.erased(), usage_words);
  if (header.only_usage()) return rows.restore_usage(words.first(count), usage);
  rows.restore({layout,
                words.subspan(count, header.erased()),
                words.first(count),
                frame.parts[1].span(),
                frame.parts[2].span(),
                usage,
                header.usage_clock(),
                {},
                is_copy});
  for (const Key key : words.last(header.refused()))
    AdmissionSketch::count(rows.sketch()->probe(key));
}

void take_steps(TableShard& table, const wire::Header& request) {
  const wire::MovedRows& header = request.moved_rows();
  const std::size_t end = std::size_t{header.first_rank()} + header.steps_size();
  check_moved(end <= max_workers);
  table.steps.resize(std::max(table.steps.size(), end));
  for (int i = 0; i < header.steps_size(); ++i) {
    std::uint64_t& step = table.steps[header.first_rank() + i];
    step = request.has_record() ? header.steps(i) : std::max(step, header.steps(i));
  }
}

Frame frame_of(std::uint64_t id, RowTable& rows, const ChangedRows& changed,
               const SegmentPool* pool, bool with_rows) {
  const auto& [keys, known_ids, refused] = changed;
  std::vector<RowId> ids(known_ids.begin(), known_ids.end());
  if (ids.empty()) {
    ids.resize(keys.size());
    rows.find(keys, ids);
  }
  const std::size_t count = keys.size() - std::ranges::count(ids, 0U);
  const std::size_t usage_words = rows.evictor() != nullptr ? count : 0;
  const std::size_t stored = with_rows ? count : 0;
  const std::array sizes{(keys.size() + usage_words + refused.size()) * sizeof(Key),
                         stored * rows.layout().row.bytes(), stored * rows.layout().state.bytes()};
  const auto padded = [](std::size_t bytes) { return (bytes + 63) / 64 * 64; };
  const MutableBytes room = allocate_from(pool, padded(sizes[0]) + padded(sizes[1]) + sizes[2]);
  const MutableBytes first_part = room.slice(0, sizes[0]);
  const MutableBytes values = room.slice(padded(sizes[0]), sizes[1]);
  const MutableBytes states = room.slice(padded(sizes[0]) + padded(sizes[1]), sizes[2]);

  const auto words = first_part.span_of<std::uint64_t>();
  for (std::size_t i = 0, present = 0, erased = count; i < keys.size(); ++i)
    words[ids[i] != 0 ? present++ : erased++] = keys[i];
  std::erase(ids, 0U);
  std::ranges::copy(refused, words.last(refused.size()).begin());
  rows.copy_out(ids, values.span(), states.span(), words.subspan(keys.size(), usage_words));
  Frame frame{{}, {first_part, values, states}};
  wire::MovedRows& header = *frame.header.mutable_moved_rows();
  header.set_table(id);
  header.set_rows(static_cast<std::uint32_t>(count));
  header.set_erased(static_cast<std::uint32_t>(keys.size() - count));
  header.set_refused(static_cast<std::uint32_t>(refused.size()));
  header.set_only_usage(!with_rows);
  if (rows.evictor() != nullptr) header.set_usage_clock(rows.evictor()->usage().clock());
  return frame;
}

}  // namespace

Frame records_of(std::uint64_t id, TableShard& table, const ChangedRows& changed,
                 const SegmentPool* pool) {
  return frame_of(id, *table.rows, changed, pool, true);
}

Frame usage_of(std::uint64_t id, TableShard& table, std::span<const Key> keys) {
  return frame_of(id, *table.rows, {keys}, nullptr, false);
}

Frame staged_of(std::uint64_t id, TableShard& table, std::uint32_t rank, std::span<const Key> keys,
                const SegmentPool* pool) {
  const MutableBytes sums = allocate_from(pool, keys.size() * table.definition.dim * sizeof(float));
  table.staged.get(rank, keys, sums.span_of<float>());
  Frame frame{{}, {copy_of(std::as_bytes(keys)), sums}};
  frame.header.mutable_moved_rows()->set_table(id);
  frame.header.mutable_moved_rows()->set_rank(rank);
  return frame;
}

void append_sketch(std::uint64_t id, TableShard& table, std::uint32_t partition,
                   std::deque<Frame>& frames) {
  if (table.rows->sketch() == nullptr) return;
  const auto slots = table.rows->sketch()->slots(partition);
  for (std::size_t first = 0; first < slots.size(); first += slots_per_frame) {
    wire::MovedRows& header = add_frame(frames, id);
    header.set_sketch_partition(partition);
    header.set_first_slot(first);
    frames.back().parts[0] = copy_of(
        std::as_bytes(slots.subspan(first, std::min(slots_per_frame, slots.size() - first))));
  }
}

void append_extras(std::uint64_t id, TableShard& table, const PartitionSet& partitions,
                   std::deque<Frame>& frames) {
  if (!table.steps.empty())
    add_frame(frames, id).mutable_steps()->Add(table.steps.begin(), table.steps.end());
  table.staged.copy_if(
      [&](Key key) { return table.is_in(partitions, key); },
      [&](std::uint32_t rank, std::span<const Key> keys, std::span<const float> sums) {
        add_frame(frames, id).set_rank(rank);
        frames.back().parts = {copy_of(std::as_bytes(keys)), copy_of(std::as_bytes(sums))};
      });
  for (std::uint32_t partition = 0; partition < partitions.size(); ++partition) {
    if (partitions[partition]) append_sketch(id, table, partition, frames);
  }
}

void take_moved_rows(TableShard& table, const Frame& frame) {
  const wire::MovedRows& header = frame.header.moved_rows();
  if (header.has_rank()) return take_staged(table, frame);
  if (header.has_sketch_partition()) return take_sketch(*table.rows, frame);
  take_records(*table.rows, frame);
  take_steps(table, frame.header);
}

}  // namespace shardwire

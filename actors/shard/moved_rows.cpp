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

void check_moved(bool is_well_formed) {
  if (!is_well_formed) fail(Code::protocol_error, "a shard received malformed rows");
}

void take_staged(TableShard& table, const Frame& frame) {
  const std::uint32_t rank = frame.header.moved_rows().rank();
  const auto keys = frame.parts[0].span_of<const Key>();
  const auto sums = frame.parts[1].span_of<const float>();
  check_moved(rank < max_workers && sums.size() == keys.size() * table.definition.dim);
  table.staged.add(rank, table.definition.dim, {Write::Kind::add, keys, sums}).value();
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
  const RowLayout& layout = rows.layout();
  check_moved(words.size() == count + header.erased() + (rows.evictor() != nullptr ? count : 0) &&
              frame.parts[1].size() == count * layout.row.bytes() &&
              frame.parts[2].size() == count * layout.state.bytes());
  rows.restore({layout, words.subspan(count, header.erased()), words.first(count),
                frame.parts[1].span(), frame.parts[2].span(),
                words.subspan(count + header.erased()), header.usage_clock()});
}

}  // namespace

Frame records_of(std::uint64_t id, TableShard& table, std::span<const Key> keys) {
  RowTable& rows = *table.rows;
  std::vector<RowId> ids(keys.size());
  rows.find(keys, ids);
  const std::size_t count = keys.size() - std::ranges::count(ids, 0U);
  const auto words = allocate<std::uint64_t>(keys.size() + (rows.evictor() != nullptr ? count : 0));
  for (std::size_t i = 0, present = 0, erased = count; i < keys.size(); ++i)
    words.data()[ids[i] != 0 ? present++ : erased++] = keys[i];
  std::erase(ids, 0U);

  const MutableBytes values = allocate_bytes(count * rows.layout().row.bytes());
  const MutableBytes states = allocate_bytes(count * rows.layout().state.bytes());
  rows.copy_out(ids, values.span(), states.span(), words.span().subspan(keys.size()));
  Frame frame{{}, {words.as<const std::byte>(), values, states}};
  wire::MovedRows& header = *frame.header.mutable_moved_rows();
  header.set_table(id);
  header.set_rows(static_cast<std::uint32_t>(count));
  header.set_erased(static_cast<std::uint32_t>(keys.size() - count));
  if (rows.evictor() != nullptr) header.set_usage_clock(rows.evictor()->usage().clock());
  return frame;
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
  const AdmissionSketch* const sketch = table.rows->sketch();
  for (std::uint32_t partition = 0; sketch != nullptr && partition < partitions.size();
       ++partition) {
    const auto slots = sketch->slots(partition);
    for (std::size_t first = 0; partitions[partition] && first < slots.size();
         first += slots_per_frame) {
      wire::MovedRows& header = add_frame(frames, id);
      header.set_sketch_partition(partition);
      header.set_first_slot(first);
      frames.back().parts[0] = copy_of(
          std::as_bytes(slots.subspan(first, std::min(slots_per_frame, slots.size() - first))));
    }
  }
}

void take_moved_rows(TableShard& table, const Frame& frame) {
  const wire::MovedRows& header = frame.header.moved_rows();
  if (header.has_rank()) return take_staged(table, frame);
  if (header.has_sketch_partition()) return take_sketch(*table.rows, frame);
  take_records(*table.rows, frame);
  table.steps.resize(std::max<std::size_t>(table.steps.size(), header.steps_size()));
  for (int rank = 0; rank < header.steps_size(); ++rank)
    table.steps[rank] = std::max(table.steps[rank], header.steps(rank));
}

}  // namespace shardwire

// The part of `RowTable` that copies whole rows out and in: scans and records.
#include <algorithm>
#include <numeric>

#include "storage/table/row_table.hpp"

namespace shardwire {
namespace {

constexpr std::size_t scanned_bytes = std::size_t{512} << 10U;
// Bounds one `scan` call, because a table whose rows were erased still has a large index to walk.
constexpr std::size_t max_scanned_ranges = 1024;

/// `values` are those of consecutive rows from `first` on.
void copy_to_run(const RowStore& store, RowId first, std::span<const std::byte> values,
                 BackgroundCopier& copier) {
  while (!values.empty()) {
    const std::size_t rows =
        std::min(store.contiguous_from(first), values.size() / store.row_bytes());
    copier.add(values.first(rows * store.row_bytes()), store[first]);
    values = values.subspan(rows * store.row_bytes());
    first += static_cast<RowId>(rows);
  }
}

}  // namespace

RowBatch RowTable::scan(ScanPosition& position, bool with_state, const PartitionSet* only) {
  const std::size_t dim = layout_.row.width;
  const std::size_t state_width = with_state ? layout_.state.width : 0;
  const std::size_t wanted =
      (scanned_bytes / (sizeof(Key) + ((dim + state_width) * sizeof(float)))) + 1;
  std::vector<Key> keys;
  std::vector<RowId> ids;
  for (std::size_t ranges = 0;
       position < partitioner().end() && keys.size() < wanted && ranges < max_scanned_ranges;
       ++ranges) {
    if (const ScanPosition partition = position >> position_bits;
        only != nullptr && !(*only)[partition]) {
      position = (partition + 1) << position_bits;
      continue;
    }
    const ScanRange range = index_.range_from(position, wanted);
    keys.insert(keys.end(), range.keys.begin(), range.keys.end());
    ids.insert(ids.end(), range.rows.begin(), range.rows.end());
    position = range.next;
  }
  const View<float> values = allocate<float>(ids.size() * (dim + state_width));
  const ScatteredRows rows = rows_at(ids);
  const ScatteredRows states = with_state ? states_at(ids) : ScatteredRows();
  const Pager::BatchScope paging(pager(), rows, states);
  gather_rows(rows, {values.data(), nullptr, state_width});
  if (!states.at.empty()) gather_rows(states, {values.data() + dim, nullptr, dim});
  return {copy_of(std::as_bytes(std::span(keys))).as<const Key>(), values};
}

// Counts all values as floats, which is what a scan of the checkpoint turns them into.
std::size_t RowTable::rows_in(std::size_t bytes) const {
  const std::size_t row_bytes =
      sizeof(Key) + ((layout_.row.width + layout_.state.width) * sizeof(float));
  return std::max<std::size_t>(bytes / row_bytes, 1);
}

std::vector<Key> RowTable::next_keys(ScanPosition& position, std::size_t bytes,
                                     const PartitionSet* only) const {
  const std::size_t wanted = std::max<std::size_t>(bytes / (sizeof(Key) + layout_.bytes()), 1);
  std::vector<Key> keys;
  while (position < partitioner().end() && keys.size() < wanted) {
    const auto partition = static_cast<std::uint32_t>(position >> position_bits);
    if ((only != nullptr && !(*only)[partition]) || size_of(partition) == 0) {
      position = ScanPosition{partition + 1} << position_bits;
      continue;
    }
    const ScanRange range = range_from(position, bytes);
    keys.insert(keys.end(), range.keys.begin(), range.keys.end());
    position = range.next;
  }
  return keys;
}

void RowTable::copy_out(std::span<const RowId> ids, std::span<std::byte> rows,
                        std::span<std::byte> states, std::span<std::uint64_t> usage) {
  const ScatteredRows rows_from = rows.empty() ? ScatteredRows() : rows_at(ids);
  const ScatteredRows states_from = states.empty() ? ScatteredRows() : states_at(ids);
  const Pager::BatchScope paging(pager(), rows_from, states_from);
  copy_from_rows(rows_from, {rows.data()});
  copy_from_rows(states_from, {states.data()});
  for (std::size_t i = 0; i < usage.size(); ++i) usage[i] = evictor_->usage()[ids[i]];
}

void RowTable::restore(const RowRecords& records, bool are_new, BackgroundCopier* copier) {
  erase(records.erased);
  const std::span<const Key> keys = records.keys;
  if (keys.empty()) return;
  if (size_ == 0 && !records.usage.empty()) evictor_->usage().set_clock(records.usage_clock);
  row_addresses_.reserve(keys.size());
  state_addresses_.reserve(keys.size());
  bool is_one_run = false;
  if (are_new) {
    is_one_run = take_new_rows(keys);
    index_.insert(keys, ids_);
    size_ += keys.size();
  } else {
    locate(keys, Create::nothing, {}).value();
    insert_missing(keys, 0);
    for (std::size_t i = 0; records.admits && sketch_ && i < created_.keys.size(); ++i)
      sketch_->forget(created_.keys[i]);
  }

  restore_values(records, is_one_run ? copier : nullptr);
  for (std::size_t i = 0; evictor_ && i < keys.size(); ++i) {
    const RowUsage& usage = evictor_->usage();
    const std::size_t index = records.indices.empty() ? i : records.indices[i];
    evictor_->set(ids_[i], keys[i],
                  records.usage.empty() ? usage.new_word()
                                        : usage.adopt(records.usage[index], records.usage_clock));
  }
  for (RowListener* listener : listeners_) listener->on_written(keys, ids_);
}

void RowTable::restore_values(const RowRecords& records, BackgroundCopier* copier) {
  const auto fits_as_it_is = [&](RowFormat saved, RowFormat ours, const RowStore& store) {
    return copier != nullptr && records.indices.empty() && saved == ours &&
           ours.bytes() == store.row_bytes();
  };
  if (fits_as_it_is(records.layout.row, layout_.row, rows_)) {
    copy_to_run(rows_, ids_.front(), records.rows, *copier);
  } else {
    assign_stored(rows_at(ids_), records.layout.row, records.rows, records.indices);
  }
  if (records.states.empty()) {
    if (initial_state_.empty()) return;
    for (const RowId row : ids_) std::ranges::copy(initial_state_, states_[row]);
  } else if (fits_as_it_is(records.layout.state, layout_.state, states_)) {
    copy_to_run(states_, ids_.front(), records.states, *copier);
  } else {
    assign_stored(states_at(ids_), records.layout.state, records.states, records.indices);
  }
}

bool RowTable::take_new_rows(std::span<const Key> keys) {
  ids_.resize(keys.size());
  if (const RowId first = row_ids_.take_consecutive(keys.size()); first != 0) {
    std::iota(ids_.begin(), ids_.end(), first);
    extend_to(ids_.back());
    return true;
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::size_t lane = lane_of(keys[i]);
    ids_[i] = next_row(lane);
    row_ids_.take(lane, rows_);
  }
  return false;
}

void RowTable::restore_usage(std::span<const Key> keys, std::span<const std::uint64_t> usage) {
  ids_.resize(keys.size());
  index_.find(keys, ids_);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (ids_[i] != 0) evictor_->usage()[ids_[i]] = RowUsage::not_free(usage[i]);
  }
}

void RowTable::assign_stored(ScatteredRows to, RowFormat format, std::span<const std::byte> from,
                             std::span<const std::uint32_t> indices) {
  BatchRows<const std::byte> stored{from.data()};
  if (!indices.empty()) stored = {&from[indices[0] * format.bytes()], indices.data()};
  if (format == to.format) return copy_to_rows(to, stored);
  for (std::size_t i = 0; i < to.at.size(); ++i) {
    from_stored(format, stored.row(i, format.bytes()), floats_.data());
    bad_values_.clamped |= to_stored(to.format, floats_.data(), to.at[i]);
  }
}

void RowTable::keep_listener(std::uint64_t id, std::unique_ptr<RowListener> listener) {
  drop_listener(id);
  listeners_.reserve(listeners_.size() + 1);
  add_listener(*(kept_listeners_[id] = std::move(listener)));
}

void RowTable::drop_listener(std::uint64_t id) {
  if (const auto entry = kept_listeners_.extract(id)) remove_listener(*entry.mapped());
}

void RowTable::track_changes() {
  stop_tracking_changes();
  auto changes = std::make_unique<UnsavedChanges>(partitioner(), size_);
  add_listener(*changes);
  changes_ = std::move(changes);
}

void RowTable::stop_tracking_changes() {
  if (changes_) remove_listener(*changes_);
  changes_ = nullptr;
}

}  // namespace shardwire

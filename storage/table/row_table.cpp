#include "storage/table/row_table.hpp"

#include <algorithm>
#include <bit>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr std::size_t lane_run_bytes = std::size_t{16} << 10U;
constexpr std::size_t scanned_bytes = std::size_t{512} << 10U;
// Bounds one `scan` call, because a table whose rows were erased still has a large index to walk.
constexpr std::size_t max_scanned_ranges = 1024;
constexpr std::size_t index_bytes_per_row = 24;
constexpr std::size_t always_tracked_erasures = 65'536;

std::string folder_for(const TableDefinition& definition, const std::string& folder) {
  if (definition.storage == Storage::memory) return "";
  if (folder.empty())
    fail(Code::invalid_argument,
         "a table in files needs --data-dir or SHARDWIRE_DATA_DIR on every server");
  return folder;
}

RowIds ids_for(const TableDefinition& definition, std::uint32_t partitions) {
  if (definition.storage == Storage::memory) return {1, 1};
  const std::size_t run = std::bit_ceil(lane_run_bytes / (definition.dim * sizeof(float)));
  return {partitions, static_cast<RowId>(run)};
}

void assign_with_state(ScatteredRows rows, ScatteredRows states, BatchRows<const float> values) {
  for (std::size_t i = 0; i < rows.at.size(); ++i) {
    const float* row = values.row(i, rows.width + states.width);
    std::copy_n(row, rows.width, rows.at[i]);
    if (states.width != 0) std::copy_n(row + rows.width, states.width, states.at[i]);
  }
}

}  // namespace

std::size_t optimizer_state_width(const TableDefinition& definition) {
  return state_width(definition.optimizer, definition.dim);
}

RowTable::RowTable(TableDefinition definition, std::uint32_t partitions, const std::string& folder,
                   UpdateRule rule)
    : definition_(std::move(definition)),
      rule_(std::move(rule)),
      seed_(
          XXH3_64bits_withSeed(definition_.name.data(), definition_.name.size(), definition_.seed)),
      index_(Partitioner(definition_.routing, partitions)),
      rows_(definition_.dim, folder_for(definition_, folder)),
      states_(optimizer_state_width(definition_), folder_for(definition_, folder)),
      row_ids_(ids_for(definition_, partitions)) {
  rows_.extend_to(0);
}

std::size_t RowTable::held_bytes() const {
  return last_row_ * (((rows_.width() + states_.width()) * sizeof(float)) + index_bytes_per_row);
}

Status RowTable::pull(std::span<const Key> keys, bool create, Read into) {
  if (Status status = locate(keys, create, into.found); !status.ok()) return status;
  const ScatteredRows rows = address(rows_, row_addresses_);
  const Pager::Visit visit(pager(), rows);
  gather_rows(rows, {into.rows.data(), into.slots});
  return {};
}

Status RowTable::preview(std::span<const Key> keys, Read into) {
  if (Status status = pull(keys, false, into); !status.ok()) return status;
  const BatchRows<float> rows{into.rows.data(), into.slots};
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (ids_[i] == 0) initialize({rows.row(i, rows_.width()), rows_.width()}, keys[i]);
  }
  return {};
}

Status RowTable::apply(const Write& write, Read after) {
  const bool erases = write.kind == Write::Kind::erase;
  if (Status status = locate(write.keys, !erases, after.found); !status.ok()) return status;
  const ScatteredRows rows = address(rows_, row_addresses_);
  const bool uses_state =
      write.kind == Write::Kind::update || write.kind == Write::Kind::put_with_state;
  const ScatteredRows states = uses_state ? address(states_, state_addresses_) : ScatteredRows();
  const Pager::Visit visit(pager(), rows, states);
  if (changes_) changes_->mark(ids_);
  const BatchRows<const float> values{write.values.data(), write.slots};
  if (erases) {
    for (const Key key : write.keys) erase(key);
  } else if (write.kind == Write::Kind::put) {
    assign_rows(rows, values);
  } else if (write.kind == Write::Kind::put_with_state) {
    assign_with_state(rows, states, values);
  } else if (write.kind == Write::Kind::add) {
    add_to_rows(rows, values);
  } else if (Status status = optimize(rows, states, values, write.step); !status.ok()) {
    return status;
  }
  if (!after.rows.empty()) gather_rows(rows, {after.rows.data(), after.slots});
  return {};
}

Status RowTable::optimize(ScatteredRows rows, ScatteredRows states,
                          BatchRows<const float> gradients, Step step) const {
  try {
    optimize_rows(rows, states, gradients, definition_.optimizer, step, rule_);
    return {};
  } catch (const std::exception& error) {
    return {Code::service_error, fmt::format("the optimizer threw: {}", error.what()), true};
  } catch (...) {
    return {Code::service_error, "the optimizer threw", true};
  }
}

RowBatch RowTable::scan(ScanPosition& position, bool with_state) {
  const std::size_t width = rows_.width() + (with_state ? states_.width() : 0);
  const std::size_t wanted = (scanned_bytes / (sizeof(Key) + (width * sizeof(float)))) + 1;
  std::vector<Key> keys;
  std::vector<RowId> ids;
  for (std::size_t ranges = 0;
       position < partitioner().end() && keys.size() < wanted && ranges < max_scanned_ranges;
       ++ranges) {
    const ScanRange range = index_.range_from(position, wanted);
    keys.insert(keys.end(), range.keys.begin(), range.keys.end());
    ids.insert(ids.end(), range.rows.begin(), range.rows.end());
    position = range.next;
  }
  const View<float> rows = allocate<float>(ids.size() * width);
  if (width == rows_.width()) {
    copy_out(ids, rows.span(), {});
  } else {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      float* state = std::copy_n(rows_[ids[i]], rows_.width(), rows.data() + (i * width));
      std::copy_n(states_[ids[i]], states_.width(), state);
    }
  }
  return {copy_of(std::as_bytes(std::span(keys))).as<const Key>(), rows};
}

ScanRange RowTable::range_from(ScanPosition first, std::size_t bytes) const {
  const std::size_t row_bytes = sizeof(Key) + ((rows_.width() + states_.width()) * sizeof(float));
  return index_.range_from(first, std::max<std::size_t>(bytes / row_bytes, 1));
}

void RowTable::copy_out(std::span<const RowId> ids, std::span<float> rows,
                        std::span<float> states) {
  ids_.assign(ids.begin(), ids.end());
  const ScatteredRows from = address(rows_, row_addresses_);
  const ScatteredRows states_from =
      states.empty() ? ScatteredRows() : address(states_, state_addresses_);
  const Pager::Visit visit(pager(), from, states_from);
  gather_rows(from, {rows.data()});
  if (!states.empty()) gather_rows(states_from, {states.data()});
}

void RowTable::forget_rows() {
  row_ids_ = ids_for(definition_, partitioner().partitions());
  index_ = KeyIndex(partitioner());
  changes_.reset();
  size_ = 0;
}

// Gives a row to each key whose `ids_` entry is 0. After an exception, none has got one.
void RowTable::insert_missing(std::span<const Key> keys, std::uint64_t limit,
                              const auto& on_new_row) {
  std::vector<Key> created;
  created.reserve(keys.size());
  try {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (ids_[i] == 0) ids_[i] = index_.find(keys[i]);  // It may have come earlier in the batch.
      if (ids_[i] != 0) continue;
      if (limit != 0 && size_ >= limit)
        fail(Code::limit_reached, "max_rows_per_shard limits the table to {} rows on a shard",
             limit);
      ids_[i] = insert(keys[i]);
      created.push_back(keys[i]);
      on_new_row(keys[i], ids_[i]);
    }
  } catch (...) {
    for (const Key key : created) erase(key);
    throw;
  }
}

void RowTable::restore(const SavedRows& saved) {
  const auto [keys, rows, states, are_new, slots] = saved;
  changes_.reset();
  ids_.resize(keys.size());
  row_addresses_.reserve(keys.size());
  state_addresses_.reserve(keys.size());
  if (are_new) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const std::size_t lane = lane_of(keys[i]);
      ids_[i] = next_row(lane);
      row_ids_.take(lane, rows_);
    }
    index_.insert(keys, ids_);
    size_ += keys.size();
  } else {
    index_.find(keys, ids_);
    insert_missing(keys, 0, [](Key /*key*/, RowId /*row*/) {});
  }
  assign_rows(address(rows_, row_addresses_), {rows, slots});
  if (states_.width() == 0) return;
  if (states != nullptr) return assign_rows(address(states_, state_addresses_), {states, slots});
  for (const RowId row : ids_)
    std::fill_n(states_[row], states_.width(), initial_state(definition_.optimizer));
}

void RowTable::track_changes() {
  Changes changes;
  changes.extend_to(last_row_);
  changes_ = std::move(changes);
}

// Looks up `keys` into `ids_`, and makes all of the call's allocations, so that none fails later.
Status RowTable::locate(std::span<const Key> keys, bool create, std::span<std::uint8_t> found) {
  try {
    ids_.resize(keys.size());
    row_addresses_.resize(keys.size());
    if (states_.width() != 0) state_addresses_.resize(keys.size());
    const std::size_t missing = index_.find(keys, ids_);
    for (std::size_t i = 0; i < found.size(); ++i) found[i] = ids_[i] != 0 ? 1 : 0;
    return create && missing != 0 ? create_missing(keys) : Status();
  } catch (const std::bad_alloc&) {
    return failure(Code::out_of_memory, "out of memory at {} rows", size_);
  } catch (const Error& error) {
    return error.status();
  }
}

Status RowTable::create_missing(std::span<const Key> keys) {
  insert_missing(keys, definition_.max_rows_per_shard, [&](Key key, RowId row) {
    initialize({rows_[row], rows_.width()}, key);
    std::fill_n(states_[row], states_.width(), initial_state(definition_.optimizer));
  });
  return {};
}

inline RowId RowTable::next_row(std::size_t lane) {
  const RowId row = row_ids_.next(lane);
  if (row == 0) fail(Code::limit_reached, "the shard has run out of row ids at {} rows", size_);
  if (row > last_row_) {
    rows_.extend_to(row);
    states_.extend_to(row);
    if (changes_) changes_->extend_to(row);
    last_row_ = row;
  }
  return row;
}

RowId RowTable::insert(Key key) {
  const std::size_t lane = lane_of(key);
  const RowId row = next_row(lane);
  index_.insert(key, row);
  row_ids_.take(lane, rows_);
  if (changes_) changes_->mark({&row, 1});
  ++size_;
  return row;
}

void RowTable::initialize(std::span<float> row, Key key) const {
  initialize_row(row, definition_.init, XXH3_64bits_withSeed(&key, sizeof key, seed_));
}

void RowTable::erase(Key key) {
  const RowId row = index_.erase(key);
  if (row == 0) return;
  row_ids_.give(lane_of(key), row, rows_);
  --size_;
  if (!changes_) return;
  // Dropping `changes_` is safe: the next save then writes all rows.
  try {
    changes_->note_erased(partitioner().partition_of(key), key);
    if (changes_->erased_count() > std::max(size_, always_tracked_erasures)) changes_.reset();
  } catch (const std::bad_alloc&) {
    changes_.reset();
  }
}

std::size_t RowTable::lane_of(Key key) const {
  return row_ids_.lanes() == 1 ? 0 : partitioner().partition_of(key);
}

ScatteredRows RowTable::address(const RowStore& store, std::vector<float*>& addresses) const {
  addresses.resize(store.width() == 0 ? 0 : ids_.size());
  for (std::size_t i = 0; i < addresses.size(); ++i) addresses[i] = store[ids_[i]];
  return {addresses, store.width()};
}

}  // namespace shardwire

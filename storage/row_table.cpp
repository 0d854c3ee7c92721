#include "storage/row_table.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "proto/failure.hpp"

namespace shardwire {

RowTable::RowTable(TableDefinition definition, std::uint32_t partitions)
    : definition_(std::move(definition)),
      seed_(
          XXH3_64bits_withSeed(definition_.name.data(), definition_.name.size(), definition_.seed)),
      index_(Partitioner(definition_.routing, partitions)),
      rows_(definition_.dim),
      states_(state_width(definition_.optimizer, definition_.dim)) {
  rows_.extend_to(0);
}

Status RowTable::pull(std::span<const Key> keys, bool create, Read into) {
  if (Status status = locate(keys, create, into.found); !status.ok()) return status;
  gather_rows(address(rows_, row_addresses_), {into.rows.data(), into.slots});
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
  if (write.kind == Write::Kind::erase) {
    for (const Key key : write.keys) erase(key);
    return {};
  }
  if (Status status = locate(write.keys, true, after.found); !status.ok()) return status;
  const ScatteredRows rows = address(rows_, row_addresses_);
  const BatchRows<const float> values{write.values.data(), write.slots};
  if (write.kind == Write::Kind::put) {
    assign_rows(rows, values);
  } else if (write.kind == Write::Kind::add) {
    add_to_rows(rows, values);
  } else {
    optimize_rows(rows, address(states_, state_addresses_), values, definition_.optimizer,
                  write.step);
  }
  if (!after.rows.empty()) gather_rows(rows, {after.rows.data(), after.slots});
  return {};
}

// Takes all the memory that the call will need, so nothing can fail after it.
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
  }
}

Status RowTable::create_missing(std::span<const Key> keys) {
  const std::uint64_t most = std::numeric_limits<RowId>::max();
  const std::uint64_t asked = definition_.max_rows_per_shard;
  const std::uint64_t limit = asked == 0 ? most : std::min(asked, most);
  std::vector<Key> created;
  created.reserve(keys.size());
  const auto undo = [&] {
    for (const Key key : created) erase(key);
  };
  try {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (ids_[i] == 0) ids_[i] = index_.find(keys[i]);  // It may have come earlier in the batch.
      if (ids_[i] != 0) continue;
      if (size_ == limit) {
        undo();
        return failure(Code::limit_reached, "the table may hold {} rows on a shard", limit);
      }
      ids_[i] = create(keys[i]);
      created.push_back(keys[i]);
    }
  } catch (const std::bad_alloc&) {
    undo();
    throw;
  }
  return {};
}

RowId RowTable::create(Key key) {
  const RowId row = free_row_ != 0 ? free_row_ : last_row_ + 1;
  rows_.extend_to(row);
  states_.extend_to(row);
  index_.insert(key, row);
  if (row == free_row_) {
    std::memcpy(&free_row_, rows_[row], sizeof free_row_);
  } else {
    last_row_ = row;
  }
  ++size_;
  initialize({rows_[row], rows_.width()}, key);
  std::fill_n(states_[row], states_.width(), initial_state(definition_.optimizer));
  return row;
}

void RowTable::initialize(std::span<float> row, Key key) const {
  initialize_row(row, definition_.init, XXH3_64bits_withSeed(&key, sizeof key, seed_));
}

void RowTable::erase(Key key) {
  const RowId row = index_.erase(key);
  if (row == 0) return;
  std::memcpy(rows_[row], &free_row_, sizeof free_row_);
  free_row_ = row;
  --size_;
}

ScatteredRows RowTable::address(const RowStore& store, std::vector<float*>& addresses) const {
  for (std::size_t i = 0; i < addresses.size(); ++i) addresses[i] = store[ids_[i]];
  return {addresses, store.width()};
}

}  // namespace shardwire

#include "storage/table/mirror_rows.hpp"

#include <algorithm>
#include <limits>
#include <mutex>

#include "proto/failure.hpp"

namespace shardwire {

MirrorRows::MirrorRows(ServedFormat format, const Partitioner& partitioner)
    : RowReader(format),
      index_(partitioner),
      rows_(format.bytes(), nullptr),
      spare_(group_keys()),
      ids_(group_keys()),
      addresses_(group_keys()) {
  rows_.extend_to(0);
}

std::shared_lock<RowLock> MirrorRows::locate(std::span<const Key> keys,
                                             std::span<std::byte*> rows) const {
  std::shared_lock hold(lock_);
  std::array<RowId, max_group_keys> room;
  for (std::size_t first = 0; first < keys.size(); first += room.size()) {
    const auto ids = std::span(room).first(std::min(room.size(), keys.size() - first));
    index_.find(keys.subspan(first, ids.size()), ids);
    rows_.find(ids, &rows[first]);
  }
  return hold;
}

bool MirrorRows::put(std::span<const Key> keys, RowFormat given, std::span<const std::byte> rows) {
  bool has_clamped = false;
  for (std::size_t first = 0; first < keys.size(); first += group_keys()) {
    const std::size_t count = std::min(group_keys(), keys.size() - first);
    const ServedRows to{take_spare_rows(count), format()};
    const std::byte* const from = &rows[first * given.bytes()];
    if (ServedFormat::of(given) == format()) {
      copy_to_rows({to.at, given}, {from});
    } else if (given.is_narrow()) {
      floats_.resize(count * given.width);
      from_stored({floats_.size(), given.dtype}, from, floats_.data());
      has_clamped |= narrow_served(to, floats_.data());
    } else {
      has_clamped |= narrow_served(to, reinterpret_cast<const float*>(from));
    }
    publish(keys.subspan(first, count));
  }
  return has_clamped;
}

std::span<std::byte* const> MirrorRows::take_spare_rows(std::size_t count) {
  const auto spare = std::span(spare_).first(count);
  const auto needed = static_cast<std::size_t>(std::ranges::count(spare, 0));
  if (needed > free_.size()) {
    if (needed > std::numeric_limits<RowId>::max() - last_row_)
      fail(Code::limit_reached, "the mirror has run out of row ids at {} rows", size());
    const std::scoped_lock hold(lock_);
    rows_.extend_to(last_row_ + static_cast<RowId>(needed));
  }
  for (RowId& row : spare) {
    if (row != 0) continue;
    row = free_.empty() ? ++last_row_ : free_.back();
    if (!free_.empty()) free_.pop_back();
  }
  rows_.find(spare, addresses_.data());
  return std::span(addresses_).first(count);
}

void MirrorRows::publish(std::span<const Key> keys) {
  // This takes the cache misses before the lock does.
  index_.find(keys, std::span(ids_).first(keys.size()));
  const std::scoped_lock hold(lock_);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    spare_[i] = index_.exchange(keys[i], spare_[i]);
    if (spare_[i] == 0) size_.fetch_add(1, std::memory_order_relaxed);
  }
}

void MirrorRows::erase(std::span<const Key> keys) {
  for (std::size_t first = 0; first < keys.size(); first += group_keys()) {
    const auto group = keys.subspan(first, std::min(group_keys(), keys.size() - first));
    if (index_.find(group, std::span(ids_).first(group.size())) == group.size()) continue;
    const std::scoped_lock hold(lock_);
    for (const Key key : group) {
      const RowId row = index_.erase(key);
      if (row == 0) continue;
      size_.fetch_sub(1, std::memory_order_relaxed);
      free_.push_back(row);
    }
  }
}

void MirrorRows::keep_only(std::span<const PositionRange> ranges, std::span<const Key> kept) {
  std::vector<Key> own;
  for (const PositionRange& wanted : ranges) {
    for (ScanPosition position = wanted.first; position < wanted.next;) {
      const ScanRange range = index_.range_from(position, KeyIndex::whole_segment);
      std::ranges::copy_if(range.keys, std::back_inserter(own), [&](Key key) {
        return partitioner().position_of(key, hash_key(key)) < wanted.next;
      });
      position = range.next;
    }
  }
  std::vector<RowId> ids(kept.size());
  if (own.empty() || own.size() == kept.size() - index_.find(kept, ids)) return;
  std::vector<Key> sorted(kept.begin(), kept.end());
  std::ranges::sort(sorted);
  std::erase_if(own, [&](Key key) { return std::ranges::binary_search(sorted, key); });
  erase(own);
}

void MirrorRows::repartition(const Partitioner& partitioner) {
  KeyIndex other(partitioner);
  for (ScanPosition position = 0; position < index_.partitioner().end();) {
    const ScanRange range = index_.range_from(position, max_group_keys);
    other.insert(range.keys, range.rows);
    position = range.next;
  }
  const std::scoped_lock hold(lock_);
  std::swap(index_, other);
}

}  // namespace shardwire

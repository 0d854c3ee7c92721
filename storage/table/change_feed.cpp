#include "storage/table/change_feed.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>

#include "storage/table/row_table.hpp"

namespace shardwire {
namespace {

// These bound one batch's walk, which may find nothing to send.
constexpr std::size_t max_walked_ranges = 1024;
constexpr std::size_t max_walked_keys = 32'768;

}  // namespace

bool ChangeFeed::has_room_for(std::size_t count, Walk walk) {
  if (changed_.size() + count <= max_changed_keys) return true;
  next_walk_ = std::max(next_walk_, walk);
  return false;
}

void ChangeFeed::on_written(std::span<const Key> keys, std::span<const RowId> rows) noexcept try {
  RowId highest = 0;
  for (const RowId row : rows) highest = std::max(highest, row);
  if (highest / 64 >= marks_.size()) marks_.resize((highest / 64) + 1);
  std::uint64_t* const marks = marks_.data();
  if (!has_room_for(keys.size(), Walk::dirty_rows)) {
    for (const RowId row : rows) marks[row / 64] |= std::uint64_t{1} << (row % 64);
    return;
  }
  std::size_t count = changed_.size();
  changed_.resize(count + keys.size());
  Key* const changed = changed_.data();
  for (std::size_t i = 0; i < keys.size(); ++i) {  // With no branch, since none is predictable.
    const std::uint64_t word = marks[rows[i] / 64];
    marks[rows[i] / 64] = word | (std::uint64_t{1} << (rows[i] % 64));
    changed[count] = keys[i];
    count += (~word >> (rows[i] % 64)) & 1U;
  }
  changed_.resize(count);
} catch (const std::bad_alloc&) {
  next_walk_ = Walk::all_rows;
}

// Another key may get the row's id, and must not seem to be listed already.
void ChangeFeed::on_erased(std::span<const Key> keys, std::span<const RowId> rows) noexcept try {
  for (const RowId row : rows) clean(row);
  if (has_room_for(keys.size(), Walk::all_keys))
    changed_.insert(changed_.end(), keys.begin(), keys.end());
} catch (const std::bad_alloc&) {
  next_walk_ = Walk::all_rows;
}

void ChangeFeed::renew(const PartitionSet& partitions) {
  for (std::size_t i = 0; i < walk_.size(); ++i) {
    if (!partitions[i]) continue;
    walk_[i] = Walk::all_rows;
    is_in_pass_ = false;
  }
}

// It also takes over what an unfinished pass has left.
void ChangeFeed::begin_pass() {
  if (next_walk_ >= Walk::all_keys) changed_.clear();
  if (pending_.empty()) {
    pending_.swap(changed_);
  } else if (has_room_for(pending_.size(), Walk::all_keys)) {
    pending_.insert(pending_.end(), changed_.begin(), changed_.end());
  }
  changed_.clear();
  const Walk least = std::exchange(next_walk_, Walk::nothing);
  for (Walk& walk : walk_) walk = std::max(walk, least);
  position_ = 0;
}

ChangeBatch ChangeFeed::next(RowTable& table, const PartitionSet& followed, std::size_t bytes) {
  ChangeBatch batch{.begins_pass = !std::exchange(is_in_pass_, true)};
  if (batch.begins_pass) begin_pass();
  const std::size_t keys = (bytes / (sizeof(Key) + table.layout().row.bytes())) + 1;
  walk_on(table, followed, keys, batch);
  take_rows(table, followed, keys, batch);
  batch.ends_pass = pending_.empty() && position_ == table.partitioner().end();
  is_in_pass_ = !batch.ends_pass;
  return batch;
}

void ChangeFeed::walk_on(const RowTable& table, const PartitionSet& followed, std::size_t keys,
                         ChangeBatch& batch) {
  std::vector<Key> listed;
  std::size_t ranges = 0;
  std::size_t walked = 0;
  while (position_ < table.partitioner().end()) {
    const ScanPosition partition = position_ >> position_bits;
    const ScanPosition end = (partition + 1) << position_bits;
    Walk& walk = walk_[partition];
    if (walk == Walk::nothing || !followed[partition]) {
      position_ = end;
    } else if (pending_.size() >= keys || walked >= max_walked_keys ||
               ++ranges > max_walked_ranges) {
      break;
    } else {
      const ScanRange range = table.segment_from(position_);
      for (std::size_t i = 0; i < range.keys.size(); ++i) {
        if (walk == Walk::all_rows || is_dirty(range.rows[i])) pending_.push_back(range.keys[i]);
      }
      if (walk >= Walk::all_keys) {
        batch.listed_ranges.push_back({range.first, range.next});
        listed.insert(listed.end(), range.keys.begin(), range.keys.end());
      }
      walked += range.keys.size();
      position_ = range.next;
    }
    if (position_ == end) walk = Walk::nothing;
  }
  batch.listed_keys = copy_of(std::as_bytes(std::span(listed))).as<const Key>();
}

// It takes the newest keys first, since their rows are the likeliest to be in the cache.
void ChangeFeed::take_rows(RowTable& table, const PartitionSet& followed, std::size_t keys,
                           ChangeBatch& batch) {
  const auto taken = std::span(pending_).last(std::min(keys, pending_.size()));
  if (taken.empty()) return;
  std::vector<RowId> ids(taken.size());
  table.find(taken, ids);
  const View<Key> sent = allocate<Key>(taken.size());
  const std::span<Key> written = sent.span();
  const Partitioner partitioner = table.partitioner();
  std::size_t erased = 0;
  for (std::size_t i = 0; i < taken.size(); ++i) {
    clean(ids[i]);
    if (!followed[partitioner.partition_of(taken[i])]) continue;
    if (ids[i] == 0) {
      taken[erased++] = taken[i];
    } else {
      written[batch.written] = taken[i];
      ids[batch.written++] = ids[i];
    }
  }
  std::ranges::copy(taken.first(erased), written.subspan(batch.written).begin());
  batch.keys = sent.slice(0, batch.written + erased);
  pending_.resize(pending_.size() - taken.size());

  const MutableBytes rows = allocate_bytes(batch.written * table.layout().row.bytes());
  table.copy_out(std::span(ids).first(batch.written), rows.span(), {}, {});
  batch.rows = rows;
}

}  // namespace shardwire

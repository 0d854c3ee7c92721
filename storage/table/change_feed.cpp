#include "storage/table/change_feed.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>
#include <random>

#include "storage/table/row_table.hpp"

namespace shardwire {
namespace {

// These bound one batch's walk, which may find nothing to send.
constexpr std::size_t max_walked_ranges = 1024;
constexpr std::size_t max_walked_keys = 32'768;
constexpr std::size_t max_unshuffled_keys = 4096;

/// Sets the batch's keys and rows. It reorders `keys` and `ids`.
void fill_batch(ChangeBatch& batch, RowTable& table, const PartitionSet& followed,
                std::span<Key> keys, std::span<RowId> ids, const MutableBytes& room) {
  if (keys.empty()) return;
  const View<Key> sent = allocate<Key>(keys.size());
  const std::span<Key> sent_keys = sent.span();
  const Partitioner partitioner = table.partitioner();
  std::size_t written = 0;
  std::size_t erased = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!followed[partitioner.partition_of(keys[i])]) continue;
    if (ids[i] == 0) {
      keys[erased++] = keys[i];
    } else {
      sent_keys[written] = keys[i];
      ids[written++] = ids[i];
    }
  }
  std::ranges::copy(keys.first(erased), sent_keys.subspan(written).begin());
  batch.written = written;
  batch.keys = sent.slice(0, written + erased);

  const std::size_t bytes = written * table.layout().row.bytes();
  const MutableBytes rows = bytes <= room.size() ? room : allocate_bytes(bytes);
  table.copy_out(ids.first(written), rows.span().first(bytes), {}, {});
  batch.rows = rows;
}

}  // namespace

bool ChangeFeed::has_room_for(std::size_t count, Walk walk) {
  if (changed_.entries.size() + count <= std::max(max_changed_keys, marks_.size() * 64 / 16))
    return true;
  next_walk_ = std::max(next_walk_, walk);
  return false;
}

void ChangeFeed::on_written(std::span<const Key> keys, std::span<const RowId> rows) noexcept try {
  RowId highest = 0;
  for (const RowId row : rows) highest = std::max(highest, row);
  if (highest / 64 >= marks_.size()) marks_.resize((highest / 64) + 1);
  std::uint64_t* const marks = marks_.data();
  for (const RowId row : rows) __builtin_prefetch(&marks[row / 64]);
  if (!has_room_for(keys.size(), Walk::dirty_rows)) {
    for (const RowId row : rows) marks[row / 64] |= std::uint64_t{1} << (row % 64);
    return;
  }
  std::size_t count = changed_.entries.size();
  changed_.entries.resize(count + keys.size());
  KeyList::Entry* const changed = changed_.entries.data();
  for (std::size_t i = 0; i < keys.size(); ++i) {  // With no branch, since none is predictable.
    const std::uint64_t word = marks[rows[i] / 64];
    marks[rows[i] / 64] = word | (std::uint64_t{1} << (rows[i] % 64));
    changed[count] = {keys[i], rows[i]};
    count += (~word >> (rows[i] % 64)) & 1U;
  }
  changed_.entries.resize(count);
} catch (const std::bad_alloc&) {
  next_walk_ = Walk::all_rows;
}

// Another key may get the row's id, and must not seem to be listed already.
void ChangeFeed::on_erased(std::span<const Key> keys, std::span<const RowId> rows) noexcept try {
  for (const RowId row : rows) clean(row);
  changed_.has_stale_rows = pending_.has_stale_rows = true;
  if (!has_room_for(keys.size(), Walk::all_keys)) return;
  for (const Key key : keys) changed_.entries.push_back({key, 0});
} catch (const std::bad_alloc&) {
  next_walk_ = Walk::all_rows;
}

void ChangeFeed::renew(const PartitionSet& partitions) {
  for (std::size_t i = 0; i < walk_.size(); ++i) {
    if (!partitions[i]) continue;
    walk_[i] = Walk::all_rows;
    is_in_pass_ = false;
    changed_.has_stale_rows = true;
  }
}

// If `renew` has cut the last pass short, its remaining keys become part of this one.
void ChangeFeed::begin_pass() {
  if (next_walk_ >= Walk::all_keys) changed_.entries.clear();
  if (pending_.entries.empty()) {
    std::swap(pending_, changed_);
  } else {
    pending_.has_stale_rows = true;
    if (has_room_for(pending_.entries.size(), Walk::all_keys))
      std::ranges::copy(changed_.entries, std::back_inserter(pending_.entries));
  }
  changed_.entries.clear();
  changed_.has_stale_rows = false;
  const Walk least = std::exchange(next_walk_, Walk::nothing);
  for (Walk& walk : walk_) walk = std::max(walk, least);
  position_ = 0;
}

ChangeBatch ChangeFeed::next(RowTable& table, const PartitionSet& followed, std::size_t bytes,
                             const MutableBytes& room) {
  ChangeBatch batch{.begins_pass = !std::exchange(is_in_pass_, true)};
  if (batch.begins_pass) begin_pass();
  const std::size_t most = (bytes / (sizeof(Key) + table.layout().row.bytes())) + 1;
  walk_on(table, followed, most, batch);

  // The newest keys go first, since their rows are the likeliest to be in the cache.
  const auto taken = std::span(pending_.entries).last(std::min(most, pending_.entries.size()));
  std::vector<Key> keys(taken.size());
  std::vector<RowId> ids(taken.size());
  std::ranges::transform(taken, keys.begin(), &KeyList::Entry::key);
  std::ranges::transform(taken, ids.begin(), &KeyList::Entry::row);
  pending_.entries.resize(pending_.entries.size() - taken.size());
  if (pending_.has_stale_rows) table.find(keys, ids);
  for (const RowId row : ids) clean(row);
  fill_batch(batch, table, followed, keys, ids, room);

  batch.ends_pass = pending_.entries.empty() && position_ == table.partitioner().end();
  is_in_pass_ = !batch.ends_pass;
  last_ = batch;
  last_.rows = {};
  return batch;
}

// Rows that have changed since stay dirty, because nobody may read this batch.
ChangeBatch ChangeFeed::repeat(RowTable& table, const PartitionSet& followed,
                               const MutableBytes& room) {
  std::vector<Key> keys(last_.keys.span().begin(), last_.keys.span().end());
  std::vector<RowId> ids(keys.size());
  table.find(keys, ids);
  ChangeBatch batch = last_;
  fill_batch(batch, table, followed, keys, ids, room);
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
    } else if (pending_.entries.size() >= keys || walked >= max_walked_keys ||
               ++ranges > max_walked_ranges) {
      break;
    } else {
      const ScanRange range = table.segment_from(position_);
      add_pending(range, walk == Walk::all_rows);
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

// The keys are shuffled. In the order of their buckets, they would pile up in one part of the
// mirror's index before that grows, and inserting them would take quadratic time.
void ChangeFeed::add_pending(const ScanRange& range, bool takes_all) {
  auto& entries = pending_.entries;
  const std::ptrdiff_t first = std::ssize(entries);
  for (std::size_t i = 0; i < range.keys.size(); ++i) {
    if (takes_all || is_dirty(range.rows[i])) entries.push_back({range.keys[i], range.rows[i]});
  }
  if (takes_all || range.keys.size() > max_unshuffled_keys)
    std::shuffle(entries.begin() + first, entries.end(), std::minstd_rand(range.next));
}

}  // namespace shardwire

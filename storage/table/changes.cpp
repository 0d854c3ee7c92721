#include "storage/table/changes.hpp"

#include <algorithm>

namespace shardwire {
namespace {

// Beyond this, walking the index costs little beside writing the rows, and listing would only slow
// down updates.
std::size_t max_listed_of(std::uint64_t table_size) { return (table_size / 16) + 64; }

}  // namespace

UnsavedChanges::UnsavedChanges(const Partitioner& partitioner, std::uint64_t table_size)
    : partitioner_(partitioner),
      lists_(partitioner.partitions(), std::vector<Key>()),
      max_listed_(max_listed_of(table_size)) {}

void UnsavedChanges::on_written(std::span<const Key> keys, std::span<const RowId> rows) noexcept
    try {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::size_t word = rows[i] / 64;
    const std::uint64_t bit = std::uint64_t{1} << (rows[i] % 64);
    if (word >= dirty_bits_.size()) [[unlikely]]
      dirty_bits_.resize(word + 1);
    if (!lists_.empty() && (dirty_bits_[word] & bit) == 0) list(keys[i]);
    dirty_bits_[word] |= bit;
  }
} catch (const std::bad_alloc&) {
  is_complete_ = false;
}

void UnsavedChanges::list(Key key) {
  std::optional<std::vector<Key>>& keys = lists_[partitioner_.partition_of(key)];
  if (!keys) return;
  keys->push_back(key);
  if (++listed_ <= max_listed_) return;
  lists_.clear();
  listed_ = 0;
}

void UnsavedChanges::on_erased(std::span<const Key> keys, std::span<const RowId> rows) noexcept
    try {
  for (const RowId row : rows) take(row);  // So that the next key to get the row is listed.
  for (const Key key : keys) erased_[partitioner_.partition_of(key)].push_back(key);
  erased_count_ += keys.size();
} catch (const std::bad_alloc&) {
  is_complete_ = false;
}

std::optional<std::vector<Key>> UnsavedChanges::take_list(std::uint32_t partition,
                                                          std::size_t max_keys,
                                                          std::uint64_t table_size) {
  max_listed_ = max_listed_of(table_size);
  lists_.resize(partitioner_.partitions());
  std::optional<std::vector<Key>> keys = std::exchange(lists_[partition], std::vector<Key>());
  if (!keys) return std::nullopt;
  listed_ -= keys->size();
  const auto erased = erased_.find(partition);
  if (keys->size() + (erased == erased_.end() ? 0 : erased->second.size()) > max_keys) keys.reset();
  return keys;
}

std::vector<Key> UnsavedChanges::take_erased(const ScanRange& range) {
  std::vector<Key> taken;
  const auto found = erased_.find(static_cast<std::uint32_t>(range.first >> position_bits));
  if (found == erased_.end()) return taken;
  erased_count_ -= std::erase_if(found->second, [&](Key key) {
    const ScanPosition position = partitioner_.position_of(key, hash_key(key));
    const bool inside = position >= range.first && position < range.next;
    if (inside) taken.push_back(key);
    return inside;
  });
  if (found->second.empty()) erased_.erase(found);
  std::ranges::sort(taken);
  taken.erase(std::ranges::unique(taken).begin(), taken.end());
  return taken;
}

}  // namespace shardwire

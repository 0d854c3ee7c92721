#include "storage/table/staged_updates.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>

namespace shardwire {
namespace {

constexpr std::size_t max_kept_bytes_per_rank = std::size_t{64} << 20U;

/// Returns `values` times `scale`, which `storage` holds unless the scale is 1.
std::span<const float> scaled_by(float scale, std::span<const float> values, View<float>& storage) {
  if (scale == 1) return values;
  storage = allocate<float>(values.size());
  std::ranges::transform(values, storage.data(), [scale](float value) { return scale * value; });
  return storage.span();
}

}  // namespace

Status StagedUpdates::add(std::uint32_t rank, std::size_t dim, Write update) {
  update.kind = Write::Kind::add;
  return sums_of(rank, dim).apply(update);
}

RowTable& StagedUpdates::sums_of(std::uint32_t rank, std::size_t dim) {
  return by_rank_.try_emplace(rank, TableDefinition{"staged", dim}, 1).first->second;
}

void StagedUpdates::get(std::uint32_t rank, std::span<const Key> keys, std::span<float> sums) {
  by_rank_.at(rank).pull(keys, false, {sums}).value();
}

void StagedUpdates::put(std::uint32_t rank, std::size_t dim, std::span<const Key> keys,
                        std::span<const float> sums) {
  RowTable& table = sums_of(rank, dim);
  table.restore({table.layout(), {}, keys, std::as_bytes(sums)});
}

void StagedUpdates::erase(std::span<const Key> keys) {
  for (auto& [rank, table] : by_rank_) table.apply({Write::Kind::erase, keys}).value();
}

bool StagedUpdates::has_ranks_outside(std::uint32_t first, std::uint32_t count) const {
  const auto has_any = [](const auto& entry) { return entry.second.size() != 0; };
  return std::any_of(by_rank_.begin(), by_rank_.lower_bound(first), has_any) ||
         std::any_of(by_rank_.lower_bound(first + count), by_rank_.end(), has_any);
}

bool StagedUpdates::has_gradient_for(Key key) const {
  return std::ranges::any_of(by_rank_,
                             [key](const auto& entry) { return entry.second.contains(key); });
}

StagedUpdates StagedUpdates::take(std::uint32_t rank) {
  StagedUpdates taken;
  if (!is_stepping()) taken.by_rank_.insert(by_rank_.extract(rank));
  if (is_stepping() && progress_->only_measures) progress_->taken_ranks.push_back(rank);
  return taken;
}

std::size_t StagedUpdates::held_bytes() const {
  std::size_t bytes = progress_ && progress_->own_sum ? progress_->own_sum->held_bytes() : 0;
  for (const auto& [rank, sums] : by_rank_) bytes += sums.held_bytes();
  return bytes;
}

void StagedUpdates::copy_if(
    const KeyFilter& is_wanted,
    const std::function<void(std::uint32_t, std::span<const Key>, std::span<const float>)>& visit) {
  Cursor cursor;
  for (RowBatch batch = scan(cursor); !batch.keys.empty(); batch = scan(cursor)) {
    const std::size_t dim = batch.rows.size() / batch.keys.size();
    std::vector<Key> keys;
    std::vector<float> sums;
    for (std::size_t i = 0; i < batch.keys.size(); ++i) {
      if (!is_wanted(batch.keys.data()[i])) continue;
      keys.push_back(batch.keys.data()[i]);
      const auto row = batch.rows.span().subspan(i * dim, dim);
      sums.insert(sums.end(), row.begin(), row.end());
    }
    if (!keys.empty()) visit(cursor.rank, keys, sums);
  }
}

RowBatch StagedUpdates::scan(Cursor& cursor) {
  for (auto it = by_rank_.lower_bound(cursor.rank); it != by_rank_.end(); ++it) {
    auto& [rank, table] = *it;
    if (rank != cursor.rank) cursor = {rank};
    while (cursor.position < table.partitioner().end()) {
      if (RowBatch batch = table.scan(cursor.position); !batch.keys.empty()) return batch;
    }
  }
  return {};
}

void StagedUpdates::erase_if(const KeyFilter& is_unwanted, std::optional<std::uint32_t> rank) {
  for (auto& [its_rank, table] : by_rank_) {
    if (its_rank != rank.value_or(its_rank)) continue;
    for (ScanPosition position = 0; position < table.partitioner().end();) {
      ScanRange range = table.range_from(position, max_kept_bytes_per_rank);
      position = range.next;
      std::erase_if(range.keys, std::not_fn(is_unwanted));
      table.apply({Write::Kind::erase, range.keys}).value();
    }
  }
}

RowTable& StagedUpdates::sum() {
  auto& [lowest_rank, lowest] = *by_rank_.begin();
  if ((progress_->only_measures && by_rank_.size() > 1) || !progress_->scale_by_rank.empty()) {
    if (!progress_->own_sum)
      progress_->own_sum = std::make_unique<RowTable>(lowest.definition(), 1);
    return *progress_->own_sum;
  }
  progress_->next_rank = std::max(progress_->next_rank, lowest_rank + 1);
  return lowest;
}

// First adds up the ranks' gradients, and then applies or measures that sum.
bool StagedUpdates::apply_slice(RowTable& table, std::size_t& bytes_left) {
  if (by_rank_.empty()) return true;
  RowTable& total = sum();
  Progress& progress = *progress_;
  const std::size_t dim = table.definition().dim;
  while (bytes_left > 0) {
    const auto next = by_rank_.lower_bound(progress.next_rank);
    const bool is_summing = next != by_rank_.end();
    RowTable& source = is_summing ? next->second : total;
    if (const std::size_t left = progress.batch.keys.size() - progress.rows_done; left != 0) {
      const std::size_t count =
          std::clamp<std::size_t>(bytes_left / (dim * sizeof(float)), 1, left);
      const auto keys = progress.batch.keys.span().subspan(progress.rows_done, count);
      const auto rows = progress.batch.rows.span().subspan(progress.rows_done * dim, count * dim);
      is_summing ? add_to_sum(next->first, keys, rows) : finish_rows(table, keys, rows);
      progress.rows_done += count;
      bytes_left -= std::min(bytes_left, rows.size_bytes());
    } else if (progress.position < source.partitioner().end()) {
      progress.batch = source.scan(progress.position);
      progress.rows_done = 0;
    } else if (is_summing) {
      progress.next_rank = next->first + 1;
      progress.position = 0;
    } else {
      progress.refusal.value();
      return true;
    }
  }
  return false;
}

void StagedUpdates::add_to_sum(std::uint32_t rank, std::span<const Key> keys,
                               std::span<const float> rows) {
  View<float> storage;
  const auto& scales = progress_->scale_by_rank;
  if (const auto own = scales.find(rank); own != scales.end())
    rows = scaled_by(own->second, rows, storage);
  sum().apply({Write::Kind::add, keys, rows}).value();
}

void StagedUpdates::finish_rows(RowTable& table, std::span<const Key> keys,
                                std::span<const float> sums) {
  if (progress_->only_measures) {
    progress_->squares += sum_of_squares(sums);
    return;
  }
  View<float> storage;
  sums = scaled_by(progress_->scale, sums, storage);
  Write update{Write::Kind::update, keys, sums, progress_->step};
  Status status = table.apply(update);
  if (status.code() != Code::out_of_memory && status.code() != Code::limit_reached)
    return status.value();
  // The rows that exist still take the step.
  if (progress_->refusal.ok())
    progress_->refusal = {status.code(),
                          status.message() + "; only keys without a row may have missed the step"};
  update.skips_missing_rows = true;
  table.apply(update).value();
}

StagedUpdates StagedUpdates::end_step() {
  StagedUpdates surplus;
  surplus.progress_ = std::exchange(progress_, std::nullopt);
  if (surplus.progress_ && surplus.progress_->only_measures) {
    for (const std::uint32_t rank : surplus.progress_->taken_ranks)
      surplus.by_rank_.insert(by_rank_.extract(rank));
    return surplus;
  }
  try {
    for (auto next = by_rank_.begin(); next != by_rank_.end();) {
      const auto entry = next++;
      if (entry->second.held_bytes() > max_kept_bytes_per_rank) {
        surplus.by_rank_.insert(by_rank_.extract(entry));
      } else if (entry->second.size() != 0) {
        entry->second.forget_rows();
      }
    }
  } catch (const std::bad_alloc&) {
    surplus.by_rank_.merge(by_rank_);
  }
  return surplus;
}

}  // namespace shardwire

#include "storage/table/staged_updates.hpp"

#include <algorithm>

namespace shardwire {
namespace {

constexpr std::size_t max_kept_bytes_per_rank = std::size_t{64} << 20U;

}  // namespace

Status StagedUpdates::add(std::uint32_t rank, std::size_t dim, Write update) {
  update.kind = Write::Kind::add;
  return by_rank_.try_emplace(rank, TableDefinition{"staged", dim}, 1).first->second.apply(update);
}

StagedUpdates StagedUpdates::take(std::uint32_t rank) {
  StagedUpdates taken;
  if (!is_stepping()) taken.by_rank_.insert(by_rank_.extract(rank));
  return taken;
}

std::size_t StagedUpdates::held_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [rank, sums] : by_rank_) bytes += sums.held_bytes();
  return bytes;
}

// First adds every other rank's gradients into the lowest rank's table, then applies that sum.
bool StagedUpdates::apply_slice(RowTable& table, std::size_t& bytes_left) {
  if (by_rank_.empty()) return true;
  auto& [step, summed_through, position, batch, rows_done] = *progress_;
  auto& [lowest_rank, total] = *by_rank_.begin();
  const std::size_t dim = table.definition().dim;
  while (bytes_left > 0) {
    const auto next = by_rank_.upper_bound(std::max(summed_through, lowest_rank));
    const bool is_summing = next != by_rank_.end();
    RowTable& source = is_summing ? next->second : total;
    if (rows_done < batch.keys.size()) {
      const std::size_t count = std::clamp<std::size_t>(bytes_left / (dim * sizeof(float)), 1,
                                                        batch.keys.size() - rows_done);
      const Write write{is_summing ? Write::Kind::add : Write::Kind::update,
                        batch.keys.span().subspan(rows_done, count),
                        batch.rows.span().subspan(rows_done * dim, count * dim), step};
      (is_summing ? total : table).apply(write).value();
      rows_done += count;
      bytes_left -= std::min(bytes_left, write.values.size_bytes());
    } else if (position < source.partitioner().end()) {
      batch = source.scan(position);
      rows_done = 0;
    } else if (is_summing) {
      summed_through = next->first;
      position = 0;
    } else {
      return true;
    }
  }
  return false;
}

StagedUpdates StagedUpdates::end_step() {
  progress_.reset();
  StagedUpdates surplus;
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

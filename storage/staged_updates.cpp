#include "storage/staged_updates.hpp"

#include "proto/failure.hpp"

namespace shardwire {
namespace {

void pour(RowTable& from, RowTable& into, Write::Kind kind, Step step) {
  for (Place place = 0; place < from.partitioner().end();) {
    const RowBatch batch = from.scan(place);
    into.apply({kind, batch.keys.span(), batch.rows.span(), step}).value();
  }
}

}  // namespace

Status StagedUpdates::add(std::uint32_t rank, std::size_t dim, Write update) {
  update.kind = Write::Kind::add;
  return by_rank_.try_emplace(rank, TableDefinition{"staged", dim}, 1).first->second.apply(update);
}

Status StagedUpdates::apply_to(RowTable& table, Step step) {
  Status status = sum_and_apply(table, step);
  try {
    for (auto& [rank, sums] : by_rank_) {
      if (sums.size() != 0) sums.forget_rows();
    }
  } catch (const std::bad_alloc&) {
    by_rank_.clear();
  }
  return status;
}

Status StagedUpdates::sum_and_apply(RowTable& table, Step step) try {
  if (by_rank_.empty()) return {};
  RowTable& total = by_rank_.begin()->second;
  for (auto it = std::next(by_rank_.begin()); it != by_rank_.end(); ++it)
    pour(it->second, total, Write::Kind::add, {});
  pour(total, table, Write::Kind::update, step);
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire

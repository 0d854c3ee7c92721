#include "storage/table/row_table.hpp"

#include <algorithm>
#include <bit>

#include "proto/failure.hpp"
#include "storage/kernels/init_kernels.hpp"
#include "storage/kernels/prefetch.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

constexpr std::size_t lane_run_bytes = std::size_t{16} << 10U;
constexpr std::size_t rows_fetched_ahead = 16;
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
  const std::size_t run = std::bit_ceil(lane_run_bytes / layout_of(definition).row.bytes());
  return {partitions, static_cast<RowId>(run)};
}

}  // namespace

void RowTable::KeysAndRows::reset(std::size_t capacity) {
  keys.clear();
  ids.clear();
  keys.reserve(capacity);
  ids.reserve(capacity);
}

inline void RowTable::KeysAndRows::add(Key key, RowId row) {
  keys.push_back(key);
  ids.push_back(row);
}

RowTable::RowTable(TableDefinition definition, std::uint32_t partitions,
                   TableEnvironment environment)
    : definition_(std::move(definition)),
      environment_(std::move(environment)),
      layout_(layout_of(definition_)),
      seed_(
          XXH3_64bits_withSeed(definition_.name.data(), definition_.name.size(), definition_.seed)),
      index_(Partitioner(definition_.routing, partitions), environment_.memory),
      // A free row holds the id of the next one.
      rows_(std::max(layout_.row.bytes(), sizeof(RowId)), environment_.memory,
            folder_for(definition_, environment_.folder)),
      states_(layout_.state.bytes(), environment_.memory,
              folder_for(definition_, environment_.folder)),
      initial_state_(layout_.state.bytes()),
      row_ids_(ids_for(definition_, partitions)),
      floats_((2 * layout_.row.width) + layout_.state.width, initial_state(definition_.optimizer)) {
  rows_.extend_to(0);
  to_stored(layout_.state, floats_.data(), initial_state_.data());
  start_policies();
}

void RowTable::start_policies() {
  if (definition_.admit) sketch_.emplace(*definition_.admit, partitioner(), environment_.memory);
  if (!definition_.evict) return;
  evictor_ = nullptr;  // Free the old one first.
  evictor_ = std::make_unique<Evictor>(definition_, environment_.shards, environment_.memory);
  evictor_->extend_to(last_row_);
  erased_.reset(Evictor::max_chosen);
  if (own_partitions_) limit_to_share(0);
}

void RowTable::set_share(const PartitionSet& owned) {
  if (!evictor_) return;
  own_partitions_ = static_cast<std::uint32_t>(std::count(owned.begin(), owned.end(), true));
  limit_to_share(size_ - size_of(owned));
}

void RowTable::limit_to_share(std::uint64_t foreign_rows) {
  const std::uint32_t all = partitioner().partitions();
  const std::uint32_t own = own_partitions_.value_or(all);
  evictor_->usage().set_shards((all + (own / 2)) / std::max(own, 1U));
  const std::optional<std::uint64_t> limit = row_limit_of(definition_);
  if (!limit) return;
  const auto share = static_cast<std::uint64_t>(__uint128_t{*limit} * own / all);
  evictor_->set_limit(std::max<std::uint64_t>(share, 1) + foreign_rows);
}

std::uint64_t RowTable::size_of(const PartitionSet& partitions) const {
  std::uint64_t rows = 0;
  for (std::uint32_t i = 0; i < partitions.size(); ++i) rows += partitions[i] ? size_of(i) : 0;
  return rows;
}

void RowTable::forget_rows() {
  row_ids_ = ids_for(definition_, partitioner().partitions());
  index_ = KeyIndex(partitioner(), environment_.memory);
  listeners_.clear();
  kept_listeners_.clear();
  changes_ = nullptr;
  size_ = 0;
  start_policies();
}

std::size_t RowTable::held_bytes() const {
  return (last_row_ * (layout_.bytes() + index_bytes_per_row)) +
         (definition_.admit ? definition_.admit->sketch_bytes / environment_.shards : 0);
}

Status RowTable::pull(std::span<const Key> keys, bool create, Read into) {
  Status status =
      create ? locate_to_read(keys, into.found) : locate(keys, Create::nothing, into.found);
  if (!status.ok()) return status;
  if (create) {
    counts_.lookups += keys.size();
    counts_.hits += keys.size() - missing_.size();
  }
  const ScatteredRows rows = rows_at(ids_);
  const Pager::BatchScope paging(pager(), rows);
  gather_rows(rows, {into.rows.data(), into.slots});
  return {};
}

Status RowTable::locate_to_read(std::span<const Key> keys, std::span<std::uint8_t> found) {
  if (Status status = locate(keys, sketch_ ? Create::nothing : Create::all, found); !status.ok())
    return status;
  if (evictor_) evictor_->usage().use(ids_, false);
  for (RowListener* listener : listeners_) {
    if (!created_.keys.empty()) listener->on_written(created_.keys, created_.ids);
    if (evictor_) listener->on_used(keys, ids_);
  }
  return {};
}

Status RowTable::preview(std::span<const Key> keys, Read into) {
  if (Status status = pull(keys, false, into); !status.ok() || sketch_) return status;
  const BatchRows<float> rows{into.rows.data(), into.slots};
  auto* const stored = reinterpret_cast<std::byte*>(floats_.data());
  for (const std::uint32_t i : missing_) {
    float* const row = rows.row(i, layout_.row.width);
    fill_initial_values(keys[i], row);
    to_stored(layout_.row, row, stored);
    from_stored(layout_.row, stored, row);
  }
  return {};
}

Status RowTable::apply(const Write& write, Read after) {
  bad_values_.not_finite = false;
  if (write.kind == Write::Kind::erase) return status_of_running([&] { erase(write.keys); });
  const bool appears = write.kind == Write::Kind::add || write.kind == Write::Kind::update;
  Create create = appears && sketch_ ? Create::admitted : Create::all;
  if (write.skips_missing_rows) create = Create::nothing;
  if (Status status = locate(write.keys, create, after.found); !status.ok()) return status;
  const bool has_all_rows = refused_.empty() && (!write.skips_missing_rows || missing_.empty());
  const Write kept = has_all_rows ? write : without_missing_rows(write);
  const std::span<const RowId> ids = has_all_rows ? ids_ : kept_.ids;
  if (evictor_) evictor_->usage().use(ids, appears);

  const ScatteredRows rows = rows_at(ids);
  const bool uses_state =
      write.kind == Write::Kind::update || write.kind == Write::Kind::put_with_state;
  const ScatteredRows states = uses_state ? states_at(ids) : ScatteredRows();
  const Pager::BatchScope paging(pager(), rows, states);
  Status status = change(kept, rows, states);
  if (status.ok() && !after.rows.empty())
    gather_rows(has_all_rows ? rows : rows_at(ids_), {after.rows.data(), after.slots});
  for (RowListener* listener : listeners_) {
    listener->on_written(kept.keys, ids);
    if (!refused_.empty()) listener->on_refused(write.keys, ids_);
  }
  return status;
}

// A key without a row has the id 0, whose row must stay zero.
Write RowTable::without_missing_rows(const Write& write) {
  kept_.keys.resize(ids_.size());
  kept_.ids.resize(ids_.size());
  kept_slots_.resize(ids_.size());
  std::size_t count = 0;
  for (std::uint32_t i = 0; i < ids_.size(); ++i) {
    kept_.keys[count] = write.keys[i];
    kept_.ids[count] = ids_[i];
    kept_slots_[count] = write.slots == nullptr ? i : write.slots[i] - write.slots[0];
    count += ids_[i] != 0 ? 1 : 0;
  }
  kept_.keys.resize(count);
  kept_.ids.resize(count);
  return {write.kind, kept_.keys, write.values.subspan(kept_slots_[0] * layout_.row.width),
          write.step, kept_slots_.data()};
}

Status RowTable::change(const Write& write, ScatteredRows rows, ScatteredRows states) try {
  const float* const values = write.values.data();
  if (write.kind == Write::Kind::put || write.kind == Write::Kind::put_with_state) {
    bad_values_.clamped |= assign_rows(rows, {values, write.slots, states.format.width});
    if (!states.at.empty())
      assign_rows(states, {values + rows.format.width, write.slots, rows.format.width});
    return {};
  }
  const bool adds = write.kind == Write::Kind::add;
  const std::array<std::uint64_t, 3> occasion{write.step.number, write.step.rank, adds ? 1U : 0U};
  const std::uint64_t rounding_seed =
      layout_.is_narrow() ? XXH3_64bits_withSeed(occasion.data(), sizeof occasion, seed_) : 0;
  const RowChanges changes{rows,       states,        {values, write.slots},
                           write.keys, rounding_seed, floats_.data()};
  const BadValues bad =
      adds ? add_to_rows(changes)
           : optimize_rows(changes, definition_.optimizer, write.step, environment_.rule);
  bad_values_ = {bad.not_finite, bad.clamped || bad_values_.clamped};
  return {};
} catch (const std::exception& error) {
  return {Code::service_error, fmt::format("the optimizer threw: {}", error.what()), true};
} catch (...) {
  return {Code::service_error, "the optimizer threw", true};
}

// Looks up `keys` into `ids_`, and makes all of the call's allocations, so that none fails later.
Status RowTable::locate(std::span<const Key> keys, Create create,
                        std::span<std::uint8_t> found) try {
  ids_.resize(keys.size());
  row_addresses_.reserve(keys.size());
  if (layout_.state.width != 0) state_addresses_.reserve(keys.size());
  refused_.clear();
  created_.reset(0);
  missing_.resize(index_.find(keys, ids_) + 1);
  std::size_t count = 0;
  for (std::uint32_t i = 0; count + 1 < missing_.size(); ++i) {
    missing_[count] = i;
    count += ids_[i] == 0 ? 1 : 0;
  }
  missing_.pop_back();
  for (std::size_t i = 0; i < found.size(); ++i) found[i] = ids_[i] != 0 ? 1 : 0;
  if (missing_.empty()) return {};
  if (create != Create::all) {
    kept_.reset(keys.size());
    kept_slots_.reserve(keys.size());
  }
  if (create != Create::nothing) create_missing(keys, create);
  return {};
} catch (const std::bad_alloc&) {
  return failure(Code::out_of_memory, "out of memory at {} rows", size_);
} catch (const Error& error) {
  return error.status();
}

void RowTable::create_missing(std::span<const Key> keys, Create create) {
  if (create == Create::admitted) {
    refused_.resize(missing_.size());
    for (std::size_t i = 0; i < missing_.size(); ++i)
      refused_[i] = sketch_->probe(keys[missing_[i]]);
    std::size_t admitted = 0;
    std::size_t refused = 0;
    for (std::size_t i = 0; i < missing_.size(); ++i) {
      const bool admits = sketch_->admits(refused_[i]);
      missing_[admitted] = missing_[i];
      refused_[refused] = refused_[i];
      admitted += admits ? 1 : 0;
      refused += admits ? 0 : 1;
    }
    missing_.resize(admitted);
    refused_.resize(refused);
  }
  insert_missing(keys, definition_.max_rows_per_shard);
  for (std::size_t i = 0; i < created_.keys.size(); ++i) {
    if (const std::size_t next = i + (rows_fetched_ahead / 2); next < created_.keys.size())
      prefetch_row(rows_[created_.ids[next]], std::min(layout_.row.bytes(), 8 * cache_line_bytes));
    initialize(created_.keys[i], created_.ids[i]);
  }
  for (const AdmissionSketch::Probe probe : refused_) AdmissionSketch::count(probe);
  counts_.admissions += created_.keys.size();
  counts_.refusals += refused_.size();
}

// Gives a row to each key that `missing_` lists. After an exception, none has got one.
void RowTable::insert_missing(std::span<const Key> keys, std::uint64_t limit) try {
  created_.reset(missing_.size());
  for (const std::uint32_t i : missing_) {
    ids_[i] = index_.find(keys[i]);  // It may have come earlier in the batch.
    if (ids_[i] != 0) continue;
    if (limit != 0 && size_ >= limit)
      fail(Code::limit_reached, "max_rows_per_shard limits the table to {} rows on a shard", limit);
    const std::size_t lane = lane_of(keys[i]);
    index_.insert(keys[i], ids_[i] = next_row(lane));
    row_ids_.take(lane, rows_);
    ++size_;
    created_.add(keys[i], ids_[i]);
  }
} catch (...) {
  for (const Key key : created_.keys) remove(key);
  throw;
}

RowId RowTable::next_row(std::size_t lane) {
  const RowId row = row_ids_.next(lane);
  if (row == 0) fail(Code::limit_reached, "the shard has run out of row ids at {} rows", size_);
  extend_to(row);
  return row;
}

void RowTable::extend_to(RowId row) {
  if (row <= last_row_) return;
  rows_.extend_to(row);
  states_.extend_to(row);
  if (evictor_) evictor_->extend_to(row);
  last_row_ = row;
}

void RowTable::initialize(Key key, RowId row) {
  if (layout_.row.is_narrow()) {
    fill_initial_values(key, floats_.data());
    bad_values_.clamped |= to_stored(layout_.row, floats_.data(), rows_[row]);
  } else {
    fill_initial_values(key, reinterpret_cast<float*>(rows_[row]));
  }
  if (!initial_state_.empty()) std::ranges::copy(initial_state_, states_[row]);
  if (evictor_) evictor_->set(row, key, evictor_->usage().new_word());
  if (sketch_) sketch_->forget(key);
}

void RowTable::fill_initial_values(Key key, float* values) const {
  initialize_row({values, layout_.row.width}, definition_.init,
                 XXH3_64bits_withSeed(&key, sizeof key, seed_));
}

bool RowTable::evict(std::size_t budget, const Evictor::IsPinned& is_pinned) {
  while (evictor_ && evictor_->has_work(size_)) {
    if (budget == 0) return false;
    const auto keys = evictor_->choose(size_, is_pinned, budget);
    if (!keys) break;
    counts_.evictions += keys->size();
    erase(*keys);
  }
  return true;
}

// Allocates nothing for as many keys as an `Evictor` chooses at once.
void RowTable::erase(std::span<const Key> keys) {
  erased_.reset(keys.size());
  for (std::size_t i = 0; i < keys.size() + rows_fetched_ahead; ++i) {
    if (i < keys.size()) index_.prefetch(keys[i]);
    if (i < rows_fetched_ahead) continue;
    const Key key = keys[i - rows_fetched_ahead];
    if (const RowId row = remove(key); row != 0) erased_.add(key, row);
  }
  if (erased_.keys.empty()) return;
  for (RowListener* listener : listeners_) listener->on_erased(erased_.keys, erased_.ids);
  // Dropping the record of changes is safe: the next save then writes all rows.
  if (changes_ && changes_->erased_count() > std::max(size_, always_tracked_erasures))
    stop_tracking_changes();
}

RowId RowTable::remove(Key key) {
  const RowId row = index_.erase(key);
  if (row == 0) return 0;
  row_ids_.give(lane_of(key), row, rows_);
  if (evictor_) evictor_->remove(row);
  --size_;
  return row;
}

std::size_t RowTable::lane_of(Key key) const {
  return row_ids_.lanes() == 1 ? 0 : partitioner().partition_of(key);
}

ScatteredRows RowTable::rows_at(std::span<const RowId> ids) {
  row_addresses_.resize(ids.size());
  rows_.find(ids, row_addresses_.data());
  return {row_addresses_, layout_.row};
}

ScatteredRows RowTable::states_at(std::span<const RowId> ids) {
  if (layout_.state.width == 0) return {};
  state_addresses_.resize(ids.size());
  states_.find(ids, state_addresses_.data());
  return {state_addresses_, layout_.state};
}

}  // namespace shardwire

// Caches the slots behind the arrays that pulls return, which shards write into directly. Creating
// slots costs far more than a pull, so a freed array's slots are reused. The GIL guards the cache.
#pragma once

#include <shardwire/worker.hpp>

#include <nanobind/nanobind.h>

namespace shardwire::python {

namespace nb = nanobind;

struct LentSlots {
  Slots* slots = nullptr;  ///< Null if the batch is too small or large, or the cache is full.
  nb::object array;        ///< Has exclusive use of the slots until it is freed.
};

LentSlots lend_slots(const Worker& worker, std::size_t count, std::size_t dim);

/// Frees a worker's slots. Lent slots are freed when their array is.
void retire_slots(const Worker& worker);

/// A forked child would share lent slots with its parent, so it copies them while the parent waits.
/// Neither process lends those slots again.
void prepare_slots_for_fork();
void retire_slots_after_fork(bool in_child);

}  // namespace shardwire::python

// The memory behind the arrays that pulls return, so that shards can write straight into them. New
// slots cost far more than a pull, so those of a freed array serve a later one. The GIL guards it.
#pragma once

#include <shardwire/worker.hpp>

#include <nanobind/nanobind.h>

namespace shardwire::python {

namespace nb = nanobind;

struct LentSlots {
  Slots* slots = nullptr;  ///< Null if the rows are too few to gain, or too many are lent.
  nb::object array;        ///< The slots are its own for as long as it lives.
};

LentSlots lend_slots(const Worker& worker, std::size_t count, std::size_t dim);

/// Frees a worker's slots, now or when they come back.
void retire_slots(const Worker& worker);

/// A forked child would share the lent memory with its parent. So it takes a copy, for which the
/// parent waits, and neither uses that memory again.
void prepare_slots_for_fork();
void retire_slots_after_fork(bool in_child);

}  // namespace shardwire::python

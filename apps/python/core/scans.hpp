#pragma once

#include <nanobind/stl/pair.h>

#include "arguments.hpp"
#include "interpreter.hpp"

namespace shardwire::python {

/// The next keys and rows of a `Table` or a `SavedTable` as bytes, or nothing at the end.
template <class... Options>
std::optional<std::pair<nb::bytearray, nb::bytearray>> next_batch(const auto& table, Cursor& cursor,
                                                                  bool with_state,
                                                                  const Options&... options) {
  if (cursor.done()) return std::nullopt;
  const RowBatch batch = without_gil([&] {
                           return with_state ? table.scan_with_optimizer_state(cursor, options...)
                                             : table.scan(cursor, options...);
                         }).value();
  return std::pair(nb::bytearray(batch.keys.data(), batch.keys.span().size_bytes()),
                   nb::bytearray(batch.rows.data(), batch.rows.span().size_bytes()));
}

}  // namespace shardwire::python

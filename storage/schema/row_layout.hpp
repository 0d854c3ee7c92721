#pragma once

#include <shardwire/table_definition.hpp>

namespace shardwire {

/// How a row's values, or its optimizer state, are stored.
struct RowFormat {
  std::size_t width = 0;
  Dtype dtype = Dtype::float32;

  bool is_narrow() const { return dtype != Dtype::float32; }
  std::size_t bytes() const { return width * (is_narrow() ? 2 : 4); }
  bool operator==(const RowFormat&) const = default;
};

struct RowLayout {
  RowFormat row;
  RowFormat state;

  std::size_t bytes() const { return row.bytes() + state.bytes(); }
  bool is_narrow() const { return row.is_narrow() || state.is_narrow(); }
};

inline RowLayout layout_of(const TableDefinition& definition) {
  return {{definition.dim, definition.dtype},
          {optimizer_state_width(definition), definition.state_dtype}};
}

}  // namespace shardwire

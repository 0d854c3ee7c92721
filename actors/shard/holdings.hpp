#pragma once

#include <map>

#include "storage/row_table.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

/// A shard's part of one table.
struct HeldTable {
  TableDefinition definition;
  /// Null while they are being loaded, and else if they were lost.
  std::unique_ptr<RowTable> rows{};
  bool is_loading = false;
  /// For Adam: by rank, the step number of each worker's last update.
  std::vector<std::uint64_t> steps{};
};

/// All that a shard holds.
struct Holdings {
  std::string data_dir;
  std::uint32_t partitions = 0;
  std::map<std::uint64_t, HeldTable> tables{};

  std::unique_ptr<RowTable> new_rows(const TableDefinition& definition) const {
    return std::make_unique<RowTable>(definition, partitions, data_dir);
  }
};

inline Status rows_lost() {
  return {
      Code::data_lost,
      "its rows were lost with a server or in a failed load; load a checkpoint or accept the loss"};
}

}  // namespace shardwire

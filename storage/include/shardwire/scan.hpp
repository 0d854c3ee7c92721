// Iterating over all of a table's rows, in batches:
//
//     for (sw::Cursor cursor; !cursor.done();) {
//       sw::RowBatch batch = items.scan(cursor).value();
//     }
#pragma once

#include <shardwire/table_definition.hpp>
#include <shardwire/view.hpp>

namespace shardwire {

/// About 1 MiB of rows at most, in no particular order. It may be empty.
struct RowBatch {
  View<const Key> keys;
  View<const float> rows;  ///< `dim` floats for each key, and then any optimizer state.
};

/// The progress of a scan of one table. A failed call does not advance the cursor.
class Cursor {
 public:
  bool done() const { return done_; }

 private:
  friend class Table;
  friend class SavedTable;

  std::shared_ptr<const void> shards_;  // A job's, as they were when the scan began.
  std::size_t shard_ = 0;
  std::size_t layer_ = 0;
  std::uint64_t position_ = 0;
  bool done_ = false;
};

}  // namespace shardwire

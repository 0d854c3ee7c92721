#pragma once

#include <shardwire/byte_stream.hpp>
#include <shardwire/checkpoint.pb.h>

#include "storage/checkpoint/block.hpp"
#include "storage/table/row_table.hpp"

namespace shardwire {

/// Makes the bytes of one shard's layer, a little at a time, from tables that may change in
/// between. It touches no file. Methods throw std::bad_alloc.
class LayerWriter {
 public:
  explicit LayerWriter(std::uint64_t id) : stream_(id) {}

  /// Starts on a table, and forgets any that was not finished. `on_last_layer` says that the
  /// table's record of changes goes back to a layer which this one may build on.
  void begin(RowTable& table, bool on_last_layer);

  /// Copies about 1 MiB more of that table. Returns true when it is finished.
  bool go_on(RowTable& table);

  /// How many rows the table has in the checkpoint, once it is finished.
  std::uint64_t rows() const { return rows_; }
  /// Whether no finished table needs an earlier layer.
  bool is_whole() const;

  /// The file's next bytes, or none while there are few.
  Bytes drain();
  /// Its last.
  Bytes finish();

 private:
  void write_block(RowTable& table, ScanRange& range);

  WriteStream stream_;
  wire::Contents contents_;

  bool whole_ = true;
  ScanPosition position_ = 0;
  std::uint64_t rows_ = 0;
  std::vector<Block> blocks_;
};

}  // namespace shardwire

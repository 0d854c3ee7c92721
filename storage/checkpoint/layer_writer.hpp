#pragma once

#include <shardwire/byte_stream.hpp>
#include <shardwire/checkpoint.pb.h>

#include "storage/checkpoint/block.hpp"
#include "storage/table/row_table.hpp"

namespace shardwire {

/// How one table is written to a layer.
struct SavedAs {
  std::string name;
  bool with_optimizer_state = true;
  bool operator==(const SavedAs&) const = default;
};

/// Serializes one shard's layer in small steps, between which the tables may change. It does no
/// file I/O. Methods throw std::bad_alloc.
class LayerWriter {
 public:
  explicit LayerWriter(std::uint64_t id) : stream_(id) {}

  /// Starts writing `table`, and abandons any unfinished table. Unless `base` is 0, it is the id
  /// of the layer that the table's recorded changes are relative to, and only those are written.
  void begin(RowTable& table, SavedAs saved_as, std::uint64_t base);

  /// Copies about 1 MiB more of the table given to `begin`. Returns true when that is finished.
  bool write_next(RowTable& table);

  /// How many rows the table has in the checkpoint, once it is finished.
  std::uint64_t rows() const { return rows_; }
  /// Whether the finished table needs no earlier layer.
  bool is_whole() const { return base_ == 0; }

  /// The file's next bytes, or none until about 1 MiB is buffered.
  Bytes drain();
  /// The file's remaining bytes.
  Bytes finish();

 private:
  ScanRange next_range(RowTable& table);
  void write_block(RowTable& table, ScanRange& range);
  bool write_sketch(const AdmissionSketch& sketch, std::uint32_t partitions);

  WriteStream stream_;
  wire::Contents contents_;

  SavedAs saved_as_;
  std::uint64_t base_ = 0;
  ScanPosition position_ = 0;
  std::uint64_t rows_ = 0;
  std::vector<Block> blocks_;
  std::vector<std::uint64_t> usages_at_;  // By block.
  SketchBlock next_sketch_block_{};
  std::vector<SketchBlock> sketch_blocks_;
};

}  // namespace shardwire

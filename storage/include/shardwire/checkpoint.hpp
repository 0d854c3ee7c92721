// Reading what `Worker::save` wrote, in place and with no job. Files are mapped, and each page is
// verified when it is first used. An error names the file. Any thread may use these classes.
#pragma once

#include <shardwire/scan.hpp>
#include <shardwire/status.hpp>

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace shardwire {

class Disk;
class Generation;
class LayeredTable;

/// A table of a checkpoint. It keeps its files mapped, even once they are pruned.
class SavedTable {
 public:
  const TableDefinition& definition() const;
  std::uint64_t count() const;

  /// Fills `rows` in the order of `keys`. A key that has no row reads as zeros. `found`, if given,
  /// gets 1 for each key that has one, else 0.
  Status pull(std::span<const Key> keys, std::span<float> rows,
              std::span<std::uint8_t> found = {}) const;

  Result<RowBatch> scan(Cursor& cursor) const;

 private:
  friend class Checkpoint;

  explicit SavedTable(std::shared_ptr<const LayeredTable> table) : table_(std::move(table)) {}

  std::shared_ptr<const LayeredTable> table_;
};

/// One generation of a folder, to read.
///
///     sw::SavedTable items = sw::Checkpoint::open("ckpt").value().table("items").value();
///     items.pull(keys, rows).value();
class Checkpoint {
 public:
  /// The newest generation, unless one is named. Gives `not_found` if no save has finished there.
  /// It reads no rows, so their number does not slow it.
  static Result<Checkpoint> open(const std::filesystem::path& folder,
                                 std::optional<std::uint64_t> generation = {});

  /// Those that the folder holds, the oldest first. Its saves count from 1.
  static Result<std::vector<std::uint64_t>> generations(const std::filesystem::path& folder);

  std::uint64_t generation() const;
  /// From `SaveOptions`.
  const std::string& blob() const;

  /// By name.
  const std::vector<SavedTable>& tables() const { return tables_; }
  Result<SavedTable> table(std::string_view name) const;

  struct File {
    std::filesystem::path path;
    std::uint64_t size;
    std::uint64_t generation;  ///< The one that wrote it.
  };
  /// The files that hold its rows.
  std::vector<File> files() const;
  /// Reads every page of them.
  Status verify() const;

 private:
  friend Checkpoint open_checkpoint(Disk& disk, const std::filesystem::path& folder,
                                    std::optional<std::uint64_t> generation);
  explicit Checkpoint(std::shared_ptr<const Generation> generation);

  std::shared_ptr<const Generation> generation_;

  std::vector<SavedTable> tables_;
};

}  // namespace shardwire

// Reads what `Worker::save` wrote, in place and without a running job. Files are mapped, and each
// page is verified on first use. Errors name the file. These classes are thread-safe.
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

/// A table of a checkpoint. It keeps its files mapped, so it works even after a save prunes them.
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

/// Read-only access to one generation of a checkpoint folder.
///
///     sw::SavedTable items = sw::Checkpoint::open("ckpt").value().table("items").value();
///     items.pull(keys, rows).value();
class Checkpoint {
 public:
  /// Opens `generation`, or by default the newest. Gives `not_found` if no save has finished in
  /// `folder`. Reads no rows, so the time does not depend on their number.
  static Result<Checkpoint> open(const std::filesystem::path& folder,
                                 std::optional<std::uint64_t> generation = {});

  /// The numbers of the generations in `folder`, the oldest first. A folder's first save is 1.
  static Result<std::vector<std::uint64_t>> generations(const std::filesystem::path& folder);

  std::uint64_t generation() const;
  /// The blob that was given in `SaveOptions`.
  const std::string& blob() const;

  /// Sorted by name.
  const std::vector<SavedTable>& tables() const { return tables_; }
  Result<SavedTable> table(std::string_view name) const;

  struct File {
    std::filesystem::path path;
    std::uint64_t size;
    std::uint64_t generation;  ///< The generation that wrote the file.
  };
  /// The files that hold this generation's rows.
  std::vector<File> files() const;
  /// Reads every page of those files, and checks its checksum.
  Status verify() const;

 private:
  friend Checkpoint open_checkpoint(Disk& disk, const std::filesystem::path& folder,
                                    std::optional<std::uint64_t> generation);
  explicit Checkpoint(std::shared_ptr<const Generation> generation);

  std::shared_ptr<const Generation> generation_;
  std::vector<SavedTable> tables_;
};

}  // namespace shardwire

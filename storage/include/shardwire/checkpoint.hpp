// Reads what `Worker::save` wrote, in place and without a running job. Files are mapped, and each
// page is verified on first use. Errors name the file. These classes are thread-safe.
#pragma once

#include <shardwire/bags.hpp>
#include <shardwire/row_counts.hpp>
#include <shardwire/scan.hpp>
#include <shardwire/status.hpp>

#include <filesystem>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace shardwire {

class Disk;
class Generation;
class LayeredTable;

/// Your own data in a checkpoint, such as dense weights: byte strings of any size, by name.
using UserState = std::map<std::string, std::string>;

/// A table of a checkpoint. It keeps its files mapped, so it works even after a save prunes them.
class SavedTable {
 public:
  const TableDefinition& definition() const;
  std::uint64_t count() const;
  /// Whether the table has optimizer state, but was saved without it.
  bool lacks_optimizer_state() const;
  /// As of the save. All are 0 unless the table has admission or eviction.
  RowCounts row_counts() const;

  /// Fills `rows` in the order of `keys`. A key that has no row reads as zeros. `found`, if given,
  /// gets 1 for each key that has one, else 0.
  Status pull(std::span<const Key> keys, std::span<float> rows,
              std::span<std::uint8_t> found = {}) const;

  /// Writes one pooled vector per bag to `vectors`. A key that has no row counts as zeros.
  Status pull_bags(const Bags& bags, std::span<float> vectors) const;

  Result<RowBatch> scan(Cursor& cursor) const;
  /// As `Table::scan_with_optimizer_state`.
  Result<RowBatch> scan_with_optimizer_state(Cursor& cursor) const;

 private:
  friend class Checkpoint;

  explicit SavedTable(std::shared_ptr<const LayeredTable> table) : table_(std::move(table)) {}

  Result<RowBatch> next_batch(Cursor& cursor, bool with_state) const;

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
  /// Opens the generation that has `tag`, or gives `not_found`.
  static Result<Checkpoint> open_tag(const std::filesystem::path& folder, std::string_view tag);

  /// The numbers of the generations in `folder`, the oldest first. A folder's first save is 1.
  static Result<std::vector<std::uint64_t>> generations(const std::filesystem::path& folder);

  std::uint64_t generation() const;
  /// The blob that was given in `SaveOptions`.
  const std::string& blob() const;
  /// Reads the state that was given in `SaveOptions`.
  Result<UserState> state() const;
  /// The sizes of that state's parts, without reading them.
  std::map<std::string, std::uint64_t> state_sizes() const;

  /// This generation's tags when it was opened.
  std::vector<std::string> tags() const;
  /// Moves `tag` to this generation, which keeps it from being pruned. Gives `busy` during a save.
  Status add_tag(std::string_view tag) const;
  /// Takes `tag` off this generation, so that a later save may prune it.
  Status remove_tag(std::string_view tag) const;

  /// Sorted by name.
  const std::vector<SavedTable>& tables() const { return tables_; }
  Result<SavedTable> table(std::string_view name) const;

  struct File {
    std::filesystem::path path;
    std::uint64_t size;
    std::uint64_t generation;  ///< The generation that wrote the file.
  };
  /// The files that hold this generation's rows and state.
  std::vector<File> files() const;
  /// Reads every page of those files, and checks its checksum.
  Status verify() const;

 private:
  friend Checkpoint open_checkpoint(Disk& disk, const std::filesystem::path& folder,
                                    std::optional<std::uint64_t> generation, std::string_view tag);
  explicit Checkpoint(std::shared_ptr<const Generation> generation);

  std::shared_ptr<const Generation> generation_;
  std::vector<SavedTable> tables_;
};

}  // namespace shardwire

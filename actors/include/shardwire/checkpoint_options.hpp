// The arguments and results of `Worker::save`, `load`, `checkpoint` and `resume`.
#pragma once

#include <shardwire/checkpoint.hpp>

#include <chrono>
#include <tuple>

namespace shardwire {

/// Which tables to save or load, and their names in the checkpoint. The default is all tables.
///
///     {.tables = {"users", "items"}}
///     {.tables = {{"item_emb", "items"}}}   // The job's "item_emb" is the checkpoint's "items".
class TableChoice {
 public:
  struct Entry {
    Entry(const char* both) : name(both), saved_name(both) {}
    Entry(const std::string& both) : name(both), saved_name(both) {}
    Entry(std::string in_job, std::string in_checkpoint)
        : name(std::move(in_job)), saved_name(std::move(in_checkpoint)) {}

    std::string name;
    std::string saved_name;
  };

  TableChoice() = default;
  TableChoice(std::initializer_list<Entry> entries) : entries_(entries) {}
  /// An empty vector chooses no table, whereas `{}` is the default and chooses all.
  TableChoice(std::vector<Entry> entries) : entries_(std::move(entries)) {}
  static TableChoice none() { return std::vector<Entry>(); }

  /// Nothing if all tables are chosen.
  const std::optional<std::vector<Entry>>& entries() const { return entries_; }

 private:
  std::optional<std::vector<Entry>> entries_;
};

struct SaveOptions {
  /// A little of your own data, such as a step number, kept in the manifest. At most 1 MiB.
  std::string blob{};
  /// Write only each table's changes since its last save, if the folder still has that save.
  bool incremental = false;
  /// How many of the newest generations to keep, including this one. From 1 to 1,000.
  int keep = 2;
  std::optional<std::chrono::milliseconds> timeout{};
  TableChoice tables{};
  /// If false, only rows are saved. That is smaller, but training cannot resume exactly from it.
  bool optimizer_state = true;
  /// Your own data of any size, in at most 4,096 parts. It is copied before the call returns.
  UserState state{};
  /// A name such as "best", which moves to this generation and keeps it from being pruned.
  std::string tag{};
};

struct LoadOptions {
  /// The generation to load. Default: the one that has `tag`, or else the newest.
  std::optional<std::uint64_t> generation{};
  std::optional<std::chrono::milliseconds> timeout{};
  TableChoice tables{};
  /// If false, the loaded rows start with fresh optimizer state, so the optimizer may differ.
  bool optimizer_state = true;
  /// If false, the saved state is not read, and `Loaded::state` is empty.
  bool state = true;
  std::string tag{};
  /// If true, a table keeps its rows under the keys that the checkpoint lacks.
  bool merge = false;
};

struct Loaded {
  std::uint64_t generation;
  std::string blob;                    ///< The `SaveOptions::blob` of that generation.
  std::vector<std::string> tables{};   ///< The job's tables that were loaded, sorted.
  std::vector<std::string> skipped{};  ///< The checkpoint's tables that were not, sorted.
  UserState state{};
  std::vector<std::string> tags{};
  std::uint64_t steps = 0;  ///< `Worker::steps` when it was saved.
  /// By how many steps `state` is behind the job's tables, if those were kept and not loaded.
  std::uint64_t steps_behind = 0;

  /// A structured binding gives the first two members: `auto [generation, blob] = loaded;`
  template <std::size_t Index>
  auto& get() & {
    return std::get<Index>(std::tie(generation, blob));
  }
  template <std::size_t Index>
  const auto& get() const& {
    return std::get<Index>(std::tie(generation, blob));
  }
  template <std::size_t Index>
  auto&& get() && {
    return std::move(get<Index>());
  }
};

}  // namespace shardwire

template <>
struct std::tuple_size<shardwire::Loaded> : std::integral_constant<std::size_t, 2> {};

template <std::size_t Index>
struct std::tuple_element<Index, shardwire::Loaded>
    : std::tuple_element<Index, std::tuple<std::uint64_t, std::string>> {};

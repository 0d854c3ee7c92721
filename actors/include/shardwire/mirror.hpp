#pragma once

#include <shardwire/checkpoint.hpp>
#include <shardwire/extensions.hpp>
#include <shardwire/settings.hpp>

namespace shardwire {

struct MirrorOptions {
  MirrorDtype dtype = MirrorDtype::float32;
  /// Rows to serve until the job's have arrived. The mirror then starts without waiting for those.
  std::optional<SavedTable> start_from{};
  /// How long to wait for the job and for the first copy. By default the `timeout` setting.
  std::optional<std::chrono::milliseconds> timeout{};
};

struct MirrorWaitOptions {
  /// Also wait until the trainers have taken this many steps, as `Worker::steps` counts them.
  std::uint64_t step = 0;
  std::optional<std::chrono::milliseconds> timeout{};
};

/// A read-only copy of a table's rows in this process, which a thread of its own keeps fresh. Reads
/// use no network. Cheap to copy, and any number of threads may use it.
///
/// A row is never seen half written, but rows are refreshed one by one. A mirror is no member of
/// the job: it holds nothing up, serves on when it is cut off, and catches up by itself.
///
///     sw::Mirror items = table.mirror({.dtype = sw::MirrorDtype::int8}).value();
///     items.pull(keys, rows).value();
class Mirror {
 public:
  struct State;
  /// Internal: use `Table::mirror` or `shardwire::mirror`.
  explicit Mirror(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  const std::string& name() const;
  std::size_t dim() const;
  MirrorDtype dtype() const;
  std::uint64_t count() const;

  /// These two are as in `SavedTable`: a key that has no row reads as zeros.
  Status pull(std::span<const Key> keys, std::span<float> rows,
              std::span<std::uint8_t> found = {}) const;
  Status pull_bags(const Bags& bags, std::span<float> vectors) const;

  /// The mirror has every change that is older than this. Infinite if it has only a checkpoint's
  /// rows.
  std::chrono::duration<double> lag() const;
  /// Blocks until it has every change that was complete before this call.
  Status wait(const MirrorWaitOptions& options = {}) const;

 private:
  std::shared_ptr<const State> state_;
};

/// Mirrors a table of the job at the `scheduler` setting, without joining that job. The read-only
/// token is enough. It waits for the job and the table to appear. Of the extensions, only a broker
/// and a logger are used.
Result<Mirror> mirror(std::string_view table, const MirrorOptions& options = {},
                      const Settings& settings = {}, const Extensions& extensions = {});

/// Copies a checkpoint's table into memory. This mirror follows no job.
Result<Mirror> mirror(const SavedTable& table, MirrorDtype dtype = MirrorDtype::float32);

}  // namespace shardwire

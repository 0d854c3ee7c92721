#pragma once

#include "actors/actor/blocking_executor.hpp"
#include "actors/shard/shard_state.hpp"
#include "storage/checkpoint/shard_restore.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// A shard's part in a load. `prepare` verifies, and changes nothing that workers can see.
///
/// It builds the new rows of an empty table there and then, in one pass over the files. Those of
/// any other table wait for `commit` to give up the old ones, so that a load needs no room for
/// both.
class Loader {
 public:
  Loader(const Context& context, Endpoint& endpoint, BlockingExecutor& executor, ShardState& state)
      : context_(context),
        endpoint_(endpoint),
        executor_(executor),
        state_(state),
        scout_(context.platform.make_pool(context.loop)) {}
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader() { stop(); }

  void read_manifest(const ReturnAddress& from, const wire::Load& request);
  /// Throws `Error`.
  void prepare(const ReturnAddress& from, const wire::PrepareLoad& request);
  /// `then` runs once no table is loading any more.
  void commit(const ReturnAddress& from, Task then);
  /// Forgets a load that was not committed.
  void end();
  /// Has its errands end soon, even those of a commit.
  void stop();

 private:
  struct NewTable {
    std::uint64_t id;
    TableShard held;
    bool builds_early;
    std::unique_ptr<RowTable> replaced{};
    StagedUpdates dropped{};  // Only here to be freed off the loop.
  };

  /// Errands use it while the loop waits for them.
  struct Loading {
    ShardState setting;  // With no tables.
    std::atomic<bool> stop = false;
    std::optional<ShardRestore> share{};
    std::vector<NewTable> tables{};

    void build(NewTable& table);
    /// Goes on after a failure, and throws the first.
    void build_the_rest();
  };

  enum class Stage : std::uint8_t { preparing, prepared, committing, done };

  void verify(const ReturnAddress& from);
  void conclude();

  const Context& context_;
  Endpoint& endpoint_;
  BlockingExecutor& executor_;
  ShardState& state_;
  std::shared_ptr<Loading> loading_;
  Stage stage_ = Stage::preparing;
  /// Reads and verifies ahead of the errand that builds. It reports nothing: the errand comes to
  /// the same pages.
  std::unique_ptr<Pool> scout_;
};

}  // namespace shardwire

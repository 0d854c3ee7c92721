#pragma once

#include "actors/actor/blocking_executor.hpp"
#include "actors/shard/replies.hpp"
#include "storage/checkpoint/shard_restore.hpp"

namespace shardwire {

/// A shard's part in a load. `prepare` verifies, and changes nothing that workers can see.
///
/// If a table is empty, `prepare` also builds its new rows, in the same pass over the files. Other
/// tables are built in `commit`, after their old rows are dropped, so a load never holds both.
class Loader {
 public:
  using Then = std::function<void(const Status&, Frame&& reply)>;

  Loader(const Context& context, Replies& replies, BlockingExecutor& executor, ShardState& state)
      : context_(context),
        replies_(replies),
        executor_(executor),
        state_(state),
        prefetcher_(context.platform.make_pool(context.loop)) {}
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader() { stop(); }

  void read_manifest(const ReturnAddress& from, const wire::Load& request);
  /// Throws `Error`.
  void prepare(const wire::PrepareLoad& request, Then then);
  bool is_prepared() const { return loading_ && stage_ == Stage::prepared; }
  /// Gives the worker that is loading a chunk of the user's state. Throws `Error`.
  void read_state(const Request& request);
  /// `then` runs once no table is loading any more.
  void commit(Then then);
  /// Forgets a load that was not committed.
  void end();
  /// Interrupts the executor's work on the load, even during a commit.
  void stop();

 private:
  struct NewTable {
    std::uint64_t id;
    SavedAs source;
    TableShard shard;
    bool builds_early;
    std::unique_ptr<RowTable> replaced{};
    StagedUpdates dropped{};  // Only here to be freed off the loop.
  };

  /// Used by the executor's thread, or by the loop while no task is running.
  struct Loading {
    ShardState factory;  // Has no tables. It only creates empty `RowTable`s.
    bool merges;
    bool has_backups;  // A merge must then not evict, since they would not be told.
    std::atomic<bool> stop = false;
    std::optional<ShardRestore> restore{};
    std::vector<NewTable> tables{};

    void build(NewTable& table);
    /// If a table fails, builds the others and then throws the first error.
    void build_the_rest();
  };

  enum class Stage : std::uint8_t { preparing, prepared, committing, done };

  NewTable plan(const wire::PrepareLoad::Table& wanted, bool merges) const;
  void check_memory(const wire::PrepareLoad& request, const std::vector<NewTable>& tables) const;
  void verify(Then then);
  void swap_in(NewTable& table);
  void conclude();
  Frame commit_reply();

  const Context& context_;
  Replies& replies_;
  BlockingExecutor& executor_;
  ShardState& state_;
  std::shared_ptr<Loading> loading_;
  Stage stage_ = Stage::preparing;
  /// A second thread that reads and verifies the files ahead of the executor. It reports no errors,
  /// because the executor reads the same pages and will find them too.
  std::unique_ptr<Pool> prefetcher_;
};

}  // namespace shardwire

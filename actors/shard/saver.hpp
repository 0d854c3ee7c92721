#pragma once

#include "actors/actor/blocking_executor.hpp"
#include "actors/shard/replies.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/checkpoint/layer_writer.hpp"
#include "storage/checkpoint/state_file.hpp"

namespace shardwire {

/// A shard's part in a save. It copies its tables piece by piece between other requests, while
/// the executor writes the earlier pieces. Shard 0 also locks the folder, and writes the user's
/// state and the manifest.
class Saver {
 public:
  Saver(const Context& context, Replies& replies, BlockingExecutor& executor, ShardState& state)
      : context_(context), replies_(replies), executor_(executor), state_(state) {}

  void lock_folder(const ReturnAddress& from, const std::string& folder);
  void open_state(const ReturnAddress& from, const wire::Generation::State& state);
  /// Takes a chunk of the state from the worker that is saving.
  void write_state(const Request& request);
  void write_layer(const ReturnAddress& from, const wire::WriteLayer& request);
  void publish(const ReturnAddress& from, const wire::Publish& request);
  /// Removes an unfinished layer and the files that no generation needs, and unlocks the folder.
  void end();
  /// Only unlocks the folder, because a shard that has left the job must not change its files.
  void quit();
  /// Makes the next save of each table a full one, if it would build on this generation's layers.
  void avoid_layers_of(const wire::Generation& generation);

 private:
  /// Used only on the executor's thread.
  struct Output {
    std::optional<LockedFolder> folder;
    std::unique_ptr<Disk::File> file;
    std::optional<StateWriter> state;

    LockedFolder& locked_folder() {
      if (!folder) fail(Code::protocol_error, "a step of a save came before its folder was locked");
      return *folder;
    }

    void append(const Bytes& bytes) const {
      if (!file) fail(Code::system_error, "the file could not be created");
      file->append(bytes.span());
    }
  };

  struct Writing {
    ReturnAddress from;
    wire::WriteLayer request;
    Disk::Path path;
    LayerWriter writer;
    wire::LayerWritten written{};
    std::uint64_t size = 0;
    std::vector<std::uint64_t> earlier_layers{};    // Those of the table that is being written.
    std::set<std::vector<std::uint64_t>> chains{};  // The earlier layers of each finished table.
    int table = 0;
    bool has_begun_table = false;
    bool is_copied = false;
    int pending_io = 0;
  };

  void write_piece();
  void copy_piece();
  void begin_table(TableShard& table, const SavedAs& saved_as);
  void finish_table(TableShard& table, const SavedAs& saved_as);
  void finish_layer();
  void list_layers();
  void write(Task work);
  void schedule_piece();
  void give_up(const Status& cause);

  const Context& context_;
  Replies& replies_;
  BlockingExecutor& executor_;
  ShardState& state_;
  std::shared_ptr<Output> output_ = std::make_shared<Output>();
  std::shared_ptr<Writing> writing_;
  bool holds_folder_ = false;
  Alarm next_piece_;
};

}  // namespace shardwire

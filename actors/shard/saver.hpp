#pragma once

#include "actors/actor/blocking_executor.hpp"
#include "actors/shard/shard_state.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/checkpoint/layer_writer.hpp"

namespace shardwire {

/// A shard's part in a save. It copies its tables piece by piece between other requests, while
/// the executor writes the earlier pieces. Shard 0 also locks the folder and writes the manifest.
class Saver {
 public:
  Saver(const Context& context, Endpoint& endpoint, BlockingExecutor& executor, ShardState& state)
      : context_(context), endpoint_(endpoint), executor_(executor), state_(state) {}

  void lock_folder(const ReturnAddress& from, const std::string& folder);
  void write_layer(const ReturnAddress& from, const wire::WriteLayer& request);
  void publish(const ReturnAddress& from, const wire::Publish& request);
  /// Removes an unfinished layer and the files that no generation needs, and unlocks the folder.
  void end();
  /// Only unlocks the folder, because a shard that has left the job must not change its files.
  void quit();
  /// Makes the next layer a full one, not an incremental one.
  void forget_last_layer() { last_layer_ = 0; }

 private:
  /// Used only on the executor's thread.
  struct Output {
    std::optional<LockedFolder> folder;
    std::unique_ptr<Disk::File> file;

    void append(const Bytes& bytes) const {
      if (!file) fail(Code::system_error, "the file could not be created");
      file->append(bytes.span());
    }
  };

  struct Writing {
    ReturnAddress from;
    wire::WriteLayer request;
    Disk::Path path;
    bool on_last_layer;
    LayerWriter writer;
    wire::LayerWritten written{};
    int table = 0;
    bool has_begun_table = false;
    bool is_copied = false;
    int pending_io = 0;
  };

  void write_piece();
  void copy_piece();
  void finish_layer();
  void write(Task work);
  void schedule_piece();
  void give_up(const Status& cause);

  const Context& context_;
  Endpoint& endpoint_;
  BlockingExecutor& executor_;
  ShardState& state_;
  std::shared_ptr<Output> output_ = std::make_shared<Output>();
  std::shared_ptr<Writing> writing_;
  bool holds_folder_ = false;
  Alarm next_piece_;
  std::uint64_t last_layer_ = 0;  // The id of the layer that the dirty bits are relative to.
};

}  // namespace shardwire

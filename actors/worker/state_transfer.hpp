#pragma once

#include "actors/call/task_call.hpp"
#include "actors/worker/shard_links.hpp"

namespace shardwire {

/// Sends the user's state to shard 0 during a save, or fetches it during a load. A few chunks are
/// under way at a time, and their continuations keep this object alive.
class StateTransfer : public std::enable_shared_from_this<StateTransfer> {
 public:
  /// Runs once, with the first failure or with the whole state.
  using Then = std::function<void(const Status&, std::shared_ptr<UserState>)>;

  StateTransfer(const Context& context, ShardLinks& links, wire::MoveState request,
                const TaskCall& call, Then then);

  /// Call once, on an object that a `shared_ptr` owns.
  void start() { advance({}); }

 private:
  void advance(const Status& status);
  void send_chunk();
  Status absorb(const wire::StateChunk& chunk, const Frame& reply);

  const Context& context_;
  ShardLinks& links_;
  wire::MoveState request_;
  Time deadline_;
  std::shared_ptr<UserState> state_;
  Then then_;
  int under_way_ = 0;
  // Where the next chunk starts.
  int part_ = 0;
  std::uint64_t offset_ = 0;
};

}  // namespace shardwire

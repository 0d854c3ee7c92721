#pragma once

#include <shardwire/elements.hpp>
#include <shardwire/rpc.hpp>

#include <vector>

namespace shardwire {

class Session;
struct Communicator;

/// Some of a job's workers, from `Worker::world` or `Worker::group`. A member's place is its index
/// in their list of ranks. Cheap to copy; any thread may use it.
///
/// All members must make the same calls on a group in the same order, and these then run in that
/// order. Those of different groups don't wait for each other. If members disagree, or one times
/// out, cancels, drops its Rpc or dies, the call fails for all that have not finished it, and what
/// it would have written is undefined. All members get the same bits, and so does a second run.
class Group {
 public:
  using Input = Elements<const void>;
  using Output = Elements<void>;

  struct Block {
    std::size_t first;
    std::size_t count;
  };

  const std::vector<int>& ranks() const;
  int size() const { return static_cast<int>(ranks().size()); }
  /// This worker's index in `ranks()`.
  int group_rank() const { return place(); }
  /// An older name for `group_rank`.
  int place() const;

  /// A member's share of `count` elements. Earlier places get one more if they cannot be equal.
  /// A place that the group lacks has an empty one.
  Block block(std::size_t count, int group_rank) const;

  /// In place.
  ///
  ///     sw::Status status = worker.world().all_reduce(gradients, sw::Op::average).wait();
  Rpc all_reduce(Output values, Op op = Op::sum, const WireOptions& options = {}) const;

  /// Each member gets its block of the reduced input.
  Rpc reduce_scatter(Input input, Output block, Op op = Op::sum,
                     const WireOptions& options = {}) const;
  /// The same, over the member's own block of `values`. The rest stays as it is.
  Rpc reduce_scatter(Output values, Op op = Op::sum, const WireOptions& options = {}) const;

  /// Each member gives its block of `output`, and gets all. It may lie in its place already.
  Rpc all_gather(Input block, Output output, const WireOptions& options = {}) const;

  /// `root` is a place.
  Rpc broadcast(Output values, int root, const WireOptions& options = {}) const;
  /// Only the root's values change.
  Rpc reduce(Output values, int root, Op op = Op::sum, const WireOptions& options = {}) const;

  /// The input's next `send_counts[p]` elements go to place p, and the output's next
  /// `receive_counts[p]` come from it. The counts are copied at once.
  Rpc all_to_all(Input input, std::span<const std::size_t> send_counts, Output output,
                 std::span<const std::size_t> receive_counts,
                 const WireOptions& options = {}) const;

  /// Unlike `Worker::barrier`, it waits for no writes to tables.
  Rpc barrier(CallOptions options = {}) const;

  /// A member's nth send to a place meets that one's nth receive from it, whatever else the group
  /// does. Neither ends before the other has been called, so two members that exchange must start
  /// both before they wait.
  Rpc send(Input values, int to, const WireOptions& options = {}) const;
  Rpc receive(Output values, int from, const WireOptions& options = {}) const;

 private:
  friend class Worker;

  Group(std::shared_ptr<Session> session, std::shared_ptr<const Communicator> members)
      : session_(std::move(session)), members_(std::move(members)) {}

  std::shared_ptr<Session> session_;
  std::shared_ptr<const Communicator> members_;
};

}  // namespace shardwire

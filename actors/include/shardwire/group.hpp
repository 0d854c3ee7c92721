#pragma once

#include <shardwire/elements.hpp>
#include <shardwire/rpc.hpp>

#include <vector>

namespace shardwire {

class Session;
struct Communicator;

/// A set of workers that run collectives together, from `Worker::world` or `Worker::group`. A
/// member's group rank is its index in `ranks()`. Cheap to copy and thread-safe.
///
/// All members must make the same calls on a group in the same order, and the calls run in that
/// order. Different groups run independently. If members' calls differ, or a member times out,
/// cancels, drops its Rpc or dies, the call fails on every member that has not finished it, and its
/// output is undefined. Results are bit-identical on all members and from run to run.
class Group {
 public:
  using Input = Elements<const void>;
  using Output = Elements<void>;

  struct Block {
    std::size_t first;
    std::size_t count;
  };

  const std::vector<int>& ranks() const;  ///< The members' ranks in the job.
  int size() const { return static_cast<int>(ranks().size()); }
  /// This worker's index in `ranks()`.
  int group_rank() const { return place(); }
  /// An older name for `group_rank`.
  int place() const;

  /// The elements that a member owns when `count` are split among the group. Lower group ranks get
  /// one more if the split is uneven. A group rank that is out of range gets an empty block.
  Block block(std::size_t count, int group_rank) const;

  /// Replaces `values` on every member with the element-wise reduction of all members' `values`.
  ///
  ///     sw::Status status = worker.world().all_reduce(gradients, sw::Op::average).wait();
  Rpc all_reduce(Output values, Op op = Op::sum, const WireOptions& options = {}) const;

  /// Reduces all members' `input`, and writes this member's block of the result to `block`.
  Rpc reduce_scatter(Input input, Output block, Op op = Op::sum,
                     const WireOptions& options = {}) const;
  /// In place: the result overwrites this member's block of `values`, and the rest is unchanged.
  Rpc reduce_scatter(Output values, Op op = Op::sum, const WireOptions& options = {}) const;

  /// Gathers every member's `block` into `output`. `block` may be this member's block of `output`.
  Rpc all_gather(Input block, Output output, const WireOptions& options = {}) const;

  /// Copies `values` from the member whose group rank is `root` to all other members.
  Rpc broadcast(Output values, int root, const WireOptions& options = {}) const;
  /// Like `all_reduce`, but only the `values` of group rank `root` are overwritten.
  Rpc reduce(Output values, int root, Op op = Op::sum, const WireOptions& options = {}) const;

  /// `input` holds `send_counts[r]` elements for each group rank r, in order. `output` receives
  /// `receive_counts[r]` elements from each, in order. The counts are copied before this returns.
  Rpc all_to_all(Input input, std::span<const std::size_t> send_counts, Output output,
                 std::span<const std::size_t> receive_counts,
                 const WireOptions& options = {}) const;

  /// Ends when all members have called it. Unlike `Worker::barrier`, it does not flush writes.
  Rpc barrier(CallOptions options = {}) const;

  /// Point-to-point messages between group ranks. The nth send from A to B matches B's nth receive
  /// from A, regardless of the group's other calls. Neither ends until the other has been called,
  /// so two members that exchange data must each start both calls before waiting for either.
  Rpc send(Input values, int to, const WireOptions& options = {}) const;
  Rpc receive(Output values, int from, const WireOptions& options = {}) const;

 private:
  friend class AllWorkers;
  friend class Worker;

  Group(std::shared_ptr<Session> session, std::shared_ptr<const Communicator> members)
      : session_(std::move(session)), members_(std::move(members)) {}

  std::shared_ptr<Session> session_;
  std::shared_ptr<const Communicator> members_;
};

}  // namespace shardwire

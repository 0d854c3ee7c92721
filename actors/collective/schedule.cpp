#include "actors/collective/schedule.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "storage/kernels/reduction.hpp"

namespace shardwire {
namespace {

using Kind = Signature::Kind;
using GroupRanks = Flow::GroupRanks;

/// Groups up to this size communicate all-to-all. Larger groups use a tree with this fan-out.
constexpr std::uint32_t radix = 8;
constexpr std::size_t max_tree_bytes = std::size_t{16} << 10U;

// Pieces that depend on no other piece use the data lane, and all others the result lane.
constexpr std::uint8_t data_lane = 0;
constexpr std::uint8_t result_lane = 1;
constexpr std::uint8_t agreement_lane = 2;

class Planner {
 public:
  Planner(const Collective& call, std::uint32_t group_rank, std::uint32_t size)
      : call_(call),
        count_(call.signature.count),
        root_(call.signature.root),
        group_rank_(group_rank),
        size_(size),
        wire_size_(call.signature.narrow ? 2 : size_of(call.signature.type)) {
    flows_.reserve(std::min(2 * size, 6U));
  }

  Schedule make() && {
    const Kind kind = call_.signature.kind;
    if (kind == Kind::all_reduce) all_reduce();
    if (kind == Kind::reduce_scatter) scatter_and_reduce(call_.output, {});
    if (kind == Kind::all_gather) all_gather();
    if (kind == Kind::broadcast) broadcast();
    if (kind == Kind::reduce) reduce();
    if (kind == Kind::all_to_all) all_to_all();
    if (kind == Kind::message) message();
    add_agreement_flows(kind == Kind::all_to_all);
    for (Flow& flow : flows_) flow.sources_send_at_once = flow.in_lane == data_lane && !uses_tree_;
    return {std::move(flows_), chunk_bytes() / wire_size_};
  }

 private:
  std::size_t bytes() const { return count_ * wire_size_; }
  /// Whether sending all the data to every member is faster than a second hop.
  bool is_small() const { return size_ <= radix && bytes() * (size_ - 1) <= max_posted_bytes; }

  // Smaller in a large group, so that the data in flight to all members stays within a few MiB.
  std::size_t chunk_bytes() const {
    return std::bit_floor(std::clamp(max_chunk_bytes * 4 / size_, max_tree_bytes, max_chunk_bytes));
  }

  Group::Block block(std::uint32_t group_rank) const { return block_of(count_, group_rank, size_); }
  const std::byte* input_at(std::size_t index) const {
    return call_.input + (index * size_of(call_.signature.type));
  }
  std::byte* output_at(std::size_t index) const {
    return call_.output + (index * size_of(call_.signature.type));
  }

  GroupRanks everyone() const {
    GroupRanks all(size_);
    std::iota(all.begin(), all.end(), 0U);
    return all;
  }

  /// Starts after our own group rank, so that the members do not all send to the same peer first.
  GroupRanks others() const {
    GroupRanks all(size_ - 1);
    for (std::uint32_t step = 1; step < size_; ++step) all[step - 1] = (group_rank_ + step) % size_;
    return all;
  }

  void send(const std::byte* from, std::size_t count, GroupRanks targets,
            std::byte* also_to = nullptr) {
    flows_.push_back(
        {count, {group_rank_}, data_lane, from, also_to, std::move(targets), data_lane});
  }

  void receive(std::uint32_t source, std::uint8_t lane, std::byte* into, std::size_t count,
               GroupRanks forward_to = {}) {
    flows_.push_back({count, {source}, lane, nullptr, into, std::move(forward_to), result_lane});
  }

  void reduce_all(Group::Block part, std::byte* into, GroupRanks forward_to = {}) {
    flows_.push_back({part.count, everyone(), data_lane, input_at(part.first), into,
                      std::move(forward_to), result_lane, true});
  }

  /// Sends each block straight to its owner, which reduces all members' copies. This moves as few
  /// bytes as a ring, but in one hop, and rounds only once however many members there are.
  void scatter_and_reduce(std::byte* into, GroupRanks forward_to) {
    for (const std::uint32_t peer : others())
      send(input_at(block(peer).first), block(peer).count, {peer});
    reduce_all(block(group_rank_), into, std::move(forward_to));
  }

  void gather_results() {
    for (const std::uint32_t peer : others()) {
      receive(peer, result_lane, output_at(block(peer).first), block(peer).count);
    }
  }

  /// Small data goes all-to-all and every member reduces it, or in a large group up a tree and back
  /// down. Large data is reduced by the owner of each block, which sends the result to all members.
  void all_reduce() {
    if (is_small()) {
      send(call_.input, count_, others());
      reduce_all({0, count_}, call_.output);
    } else if (size_ > radix && bytes() <= max_tree_bytes) {
      // 16-bit partial sums would be rounded at every level, so their tree has only one level.
      uses_tree_ = true;
      tree_all_reduce(wire_size_ == 2 ? size_ : radix, data_lane, count_);
    } else {
      scatter_and_reduce(output_at(block(group_rank_).first), others());
      gather_results();
    }
  }

  /// Small data goes straight to the root. Large data is reduced by the owner of each block.
  void reduce() {
    if (size_ > 2 && bytes() > max_tree_bytes) {
      if (group_rank_ != root_) return scatter_and_reduce(nullptr, {root_});
      scatter_and_reduce(output_at(block(group_rank_).first), {});
      gather_results();
    } else if (group_rank_ == root_) {
      reduce_all({0, count_}, call_.output);
    } else {
      send(call_.input, count_, {root_});
    }
  }

  void all_gather() {
    send(call_.input, block(group_rank_).count, others(), output_at(block(group_rank_).first));
    for (const std::uint32_t peer : others()) {
      receive(peer, data_lane, output_at(block(peer).first), block(peer).count);
    }
  }

  /// Small data goes straight to every member. Large data is split among the other members, which
  /// forward their shares, so that the root sends each byte only once.
  void broadcast() {
    if (size_ <= 2 || bytes() <= max_tree_bytes) {
      if (group_rank_ == root_) return send(call_.input, count_, others(), call_.output);
      return receive(root_, data_lane, call_.output, count_);
    }
    const auto share = [&](std::uint32_t peer) {
      return block_of(count_, peer > root_ ? peer - 1 : peer, size_ - 1);
    };
    GroupRanks rest = others();
    std::erase(rest, root_);
    for (const std::uint32_t peer : rest) {
      const auto [first, count] = share(peer);
      if (group_rank_ == root_) {
        send(input_at(first), count, {peer}, output_at(first));
      } else {
        receive(peer, result_lane, output_at(first), count);
      }
    }
    if (group_rank_ == root_) return;
    receive(root_, data_lane, output_at(share(group_rank_).first), share(group_rank_).count, rest);
  }

  void all_to_all() {
    RecycledVector<std::size_t> sent(size_ + 1);
    RecycledVector<std::size_t> received(size_ + 1);
    for (std::uint32_t peer = 0; peer < size_; ++peer) {
      sent[peer + 1] = sent[peer] + call_.send_counts[peer];
      received[peer + 1] = received[peer] + call_.receive_counts[peer];
    }
    for (const std::uint32_t peer : others()) {
      send(input_at(sent[peer]), call_.send_counts[peer], {peer});
      receive(peer, data_lane, output_at(received[peer]), call_.receive_counts[peer]);
    }
    send(input_at(sent[group_rank_]), call_.send_counts[group_rank_], {},
         output_at(received[group_rank_]));
  }

  void message() {
    if (group_rank_ == 0) return send(call_.input, count_, {1});
    receive(0, data_lane, call_.output, count_);
  }

  /// Reduces up a tree rooted at group rank 0, and passes the result back down.
  void tree_all_reduce(std::uint32_t children_each, std::uint8_t lane, std::size_t count) {
    const auto down_lane = static_cast<std::uint8_t>(lane + 1);
    GroupRanks children;
    for (std::uint64_t child = (std::uint64_t{group_rank_} * children_each) + 1;
         child < size_ && children.size() < children_each; ++child) {
      children.push_back(static_cast<std::uint32_t>(child));
    }
    GroupRanks family = children;
    family.insert(family.begin(), group_rank_);
    if (group_rank_ == 0) {
      flows_.push_back({count, family, lane, call_.input, call_.output, children, down_lane, true});
      return;
    }
    const std::uint32_t parent = (group_rank_ - 1) / children_each;
    flows_.push_back({count, family, lane, call_.input, nullptr, {parent}, lane});
    flows_.push_back({count, {parent}, down_lane, nullptr, call_.output, children, down_lane});
  }

  /// Members whose calls differ may choose different algorithms, and would deadlock. So every call
  /// exchanges some pieces in a fixed pattern: all-to-all (mostly covered by the data flows), or in
  /// a large group up and down a tree. In `all_to_all` only the sender and receiver can check a
  /// count, so `comes_last` holds these pieces back until the data flows have finished.
  void add_agreement_flows(bool comes_last) {
    const std::size_t first = flows_.size();
    if (size_ > radix) {
      tree_all_reduce(radix, agreement_lane, 0);
    } else {
      add_empty_flows(comes_last ? agreement_lane : data_lane);
    }
    for (Flow& flow : std::span(flows_).subspan(first)) flow.comes_last = comes_last;
  }

  /// Adds empty flows to and from the members that have none in this lane.
  void add_empty_flows(std::uint8_t lane) {
    std::uint32_t heard = 0;
    std::uint32_t told = 0;
    for (const Flow& flow : flows_) {
      for (const std::uint32_t peer : flow.sources) heard |= flow.in_lane == lane ? 1U << peer : 0;
      for (const std::uint32_t peer : flow.targets) told |= flow.out_lane == lane ? 1U << peer : 0;
    }
    for (const std::uint32_t peer : others()) {
      if ((told & 1U << peer) == 0)
        flows_.push_back({0, {group_rank_}, lane, {}, {}, {peer}, lane});
      if ((heard & 1U << peer) == 0) flows_.push_back({0, {peer}, lane});
    }
  }

  const Collective& call_;
  std::size_t count_;
  std::uint32_t root_;
  std::uint32_t group_rank_;
  std::uint32_t size_;
  std::size_t wire_size_;
  bool uses_tree_ = false;
  RecycledVector<Flow> flows_;
};

}  // namespace

Schedule make_schedule(const Collective& call, std::uint32_t group_rank, std::uint32_t size) {
  return Planner(call, group_rank, size).make();
}

Group::Block block_of(std::size_t count, std::uint32_t group_rank, std::uint32_t size) {
  const std::size_t longer = count % size;
  return {((count / size) * group_rank) + std::min<std::size_t>(group_rank, longer),
          (count / size) + (group_rank < longer ? 1 : 0)};
}

}  // namespace shardwire

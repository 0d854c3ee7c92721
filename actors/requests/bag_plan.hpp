#pragma once

#include <shardwire/broker/frame.hpp>
#include <shardwire/table.hpp>

#include "actors/requests/batch_plan.hpp"
#include "actors/runtime/waiting.hpp"
#include "storage/kernels/bag_kernels.hpp"
#include "storage/schema/bags.hpp"

namespace shardwire {

/// Consecutive bags of a plan, or part of one bag that is too long for a slice.
struct BagSlice {
  std::size_t first_bag = 0;
  bool continues_bag = false;  ///< The slice holds the next part of a bag that began earlier.
  Bagging bagging{};

  // Where the next slice starts.
  std::size_t next_bag = 0;
  std::size_t next_entry = 0;
  std::vector<std::uint32_t> ends{};  ///< The storage behind `bagging`.
};

/// A copy of `Bags`, in which each key (an "entry") is replaced by its unique index in `batch`.
struct BagPlan {
  /// The bags must be valid. Throws std::bad_alloc, or `Error` if it is interrupted.
  BagPlan(const Bags& bags, BatchPlan batch_plan);

  /// Advances `slice` to the next entries and bags, at most `most` of each. False at the end.
  bool advance(BagSlice& slice, std::size_t most) const;
  /// The factor for a bag's sum: 1, or 1 / size for mean pooling.
  float scale_of(std::size_t bag) const;
  /// Multiplies `scale_of` into the weights, which turns mean pooling into sum pooling.
  void fold_scales();

  std::size_t shard_of(std::uint32_t unique_index) const;
  /// How many vectors would be transferred if the shards pooled: one per bag and shard it touches.
  std::size_t count_vectors() const;

  /// Calls `work(bag, entry)` for each entry in order, and checks for interrupts in between.
  void for_each_entry(const auto& work) const {
    std::uint32_t bag = 0;
    for_each_interruptibly(unique_indices.size(), sizeof(Key), [&](std::size_t entry) {
      while (ends[bag] <= entry) ++bag;
      work(bag, entry);
    });
  }

  BatchPlan batch;
  Pooling pooling;
  std::vector<std::uint32_t> ends;
  View<std::uint32_t> index_memory;
  std::span<std::uint32_t> unique_indices;
  std::vector<float> weights;
};

/// The bag entries that one request carries to one shard.
struct BagChunk {
  std::size_t shard = 0;
  std::vector<std::uint32_t> bags{};  ///< Indices into the caller's bags.
  std::vector<Key> keys{};            ///< Without repeats.
  std::vector<std::uint32_t> ends{};
  std::vector<std::uint32_t> indices{};
  std::vector<float> weights{};

  /// Fills in the header and every part except the vectors. Repeated keys are sent once, with
  /// indices. With `may_repeat`, that is done only if it saves bytes.
  void write(Frame& request, bool may_repeat) const;
};

/// Splits the plan into chunks per shard. A chunk ends after the bag that brings it to `most_keys`
/// entries or `most_bags` bags. A bag is split only when the chunk reaches twice `most_keys`.
std::vector<BagChunk> split_bags(const BagPlan& plan, std::size_t most_keys, std::size_t most_bags);

}  // namespace shardwire

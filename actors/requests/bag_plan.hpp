#pragma once

#include <shardwire/broker/frame.hpp>
#include <shardwire/table.hpp>

#include "actors/requests/batch_plan.hpp"
#include "actors/runtime/waiting.hpp"
#include "storage/kernels/row_kernels.hpp"

namespace shardwire {

/// Some consecutive bags of a plan, or a part of one that is longer than a slice.
struct BagSlice {
  std::size_t first_bag = 0;
  bool continues_bag = false;  ///< An earlier slice had the start of its only bag.
  Bagging bagging{};

  // Where the next slice starts.
  std::size_t next_bag = 0;
  std::size_t next_entry = 0;
  std::vector<std::uint32_t> ends{};  ///< What `bagging` refers to.
};

/// Bags, copied, with each key as its place in a plan.
struct BagPlan {
  /// The bags must be valid. Throws std::bad_alloc, or `Error` if it is interrupted.
  BagPlan(const Bags& bags, BatchPlan batch_plan);

  /// Moves `slice` on to at most `most` further entries and bags. False if there are none left.
  bool advance(BagSlice& slice, std::size_t most) const;
  /// What a bag's sum is multiplied by.
  float scale_of(std::size_t bag) const;
  /// Puts the scales in the weights.
  void fold_scales();

  std::size_t shard_of(std::uint32_t unique_index) const;
  /// How many vectors would travel each way if the shards pooled.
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

/// What one request tells one shard of some bags.
struct BagChunk {
  std::size_t shard = 0;
  std::vector<std::uint32_t> bags{};  ///< Their numbers among the caller's.
  std::vector<Key> keys{};            ///< Each once.
  std::vector<std::uint32_t> ends{};
  std::vector<std::uint32_t> indices{};
  std::vector<float> weights{};

  /// Fills in the header and all parts but the vectors. With `may_repeat`, keys travel once only
  /// where that saves bytes.
  void write(Frame& request, bool may_repeat) const;
};

/// A chunk ends with the bag that brings it to `most_keys` or `most_bags`. A bag is only split if
/// it would take one to twice `most_keys`.
std::vector<BagChunk> split_bags(const BagPlan& plan, std::size_t most_keys, std::size_t most_bags);

Status check_bags(const Bags& bags);

}  // namespace shardwire

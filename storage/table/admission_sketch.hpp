#pragma once

#include <span>
#include <vector>

#include "storage/memory/arena.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {

/// Counts the appearances of keys that have no row, in bounded memory. Its layout is part of the
/// checkpoint format.
///
/// Each partition has its own buckets, so that the counts can move to another shard. A bucket has 8
/// slots, each with 22 bits of a key's hash above a count of 10 bits. The key that appeared last is
/// first, and a ninth key pushes the last one out. Unlike a count-min sketch, this can forget a key
/// exactly, and it overcounts only about 2 keys in a million.
class AdmissionSketch {
 public:
  using Slot = std::uint32_t;

  /// Where a key's count is, or would be.
  struct Probe {
    Slot* bucket;
    Slot tag;
  };

  AdmissionSketch(const MinCount& rule, const Partitioner& partitioner,
                  std::shared_ptr<MemoryLimit> limit);

  static std::size_t slots_per_partition(const MinCount& rule, std::uint32_t partitions);

  /// Starts to fetch the key's bucket. Throws as `Arena` does.
  Probe probe(Key key);
  /// Whether the key's next appearance earns it a row.
  bool admits(Probe probe) const;
  static void count(Probe probe);
  void forget(Key key);

  /// Empty if none of the partition's keys has appeared.
  std::span<const Slot> slots(std::uint32_t partition) const;
  /// Throws as `Arena` does.
  std::span<Slot> make_slots(std::uint32_t partition);
  /// Forgets a partition's counts, and keeps their memory for reuse. Throws std::bad_alloc.
  void drop(std::uint32_t partition);

 private:
  Probe probe_in(Slot* slots, std::uint64_t hash) const;

  std::uint32_t min_count_;
  Partitioner partitioner_;
  std::size_t buckets_;  // In each partition.
  std::vector<Slot*> partitions_;
  std::vector<Slot*> spare_;  // Zeroed slots of dropped partitions.
  Arena arena_;
};

}  // namespace shardwire

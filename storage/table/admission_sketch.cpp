#include "storage/table/admission_sketch.hpp"

#include <algorithm>

#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

using Slot = AdmissionSketch::Slot;

constexpr std::size_t bucket_slots = sketch_bucket_bytes / sizeof(Slot);
constexpr unsigned slot_count_bits = 10;
constexpr Slot slot_count_mask = (1U << slot_count_bits) - 1;
static_assert(max_admission_count <= slot_count_mask);

/// The key's slot, or 0. The loops over a bucket are free of branches, and become vector code.
Slot slot_of(AdmissionSketch::Probe probe) {
  Slot found = 0;
  for (const Slot slot : std::span<const Slot, bucket_slots>(probe.bucket, bucket_slots))
    found |= (slot & ~slot_count_mask) == probe.tag ? slot : 0;
  return found;
}

void remove_slot(Slot* bucket, Slot slot) {
  std::fill(std::remove(bucket, bucket + bucket_slots, slot), bucket + bucket_slots, 0);
}

}  // namespace

AdmissionSketch::AdmissionSketch(const MinCount& rule, const Partitioner& partitioner,
                                 std::shared_ptr<MemoryLimit> limit)
    : min_count_(rule.count),
      partitioner_(partitioner),
      buckets_(slots_per_partition(rule, partitioner.partitions()) / bucket_slots),
      partitions_(partitioner.partitions()),
      arena_(std::move(limit)) {}

std::size_t AdmissionSketch::slots_per_partition(const MinCount& rule, std::uint32_t partitions) {
  return std::max<std::size_t>(rule.sketch_bytes / partitions / sketch_bucket_bytes, 1) *
         bucket_slots;
}

AdmissionSketch::Probe AdmissionSketch::probe_in(Slot* slots, std::uint64_t hash) const {
  return {slots + ((((hash & 0xffff'ffffU) * buckets_) >> 32U) * bucket_slots),
          static_cast<Slot>(hash >> 32U) << slot_count_bits};
}

AdmissionSketch::Probe AdmissionSketch::probe(Key key) {
  const std::uint64_t hash = hash_key(key);
  const Probe found = probe_in(make_slots(partitioner_.partition_of(key, hash)).data(), hash);
  __builtin_prefetch(found.bucket);
  return found;
}

bool AdmissionSketch::admits(Probe probe) const {
  return (slot_of(probe) & slot_count_mask) + 1 >= min_count_;
}

void AdmissionSketch::count(Probe probe) {
  const Slot old = slot_of(probe);
  if (old != 0) remove_slot(probe.bucket, old);
  std::array<Slot, bucket_slots - 1> others;
  std::copy_n(probe.bucket, others.size(), others.begin());
  std::ranges::copy(others, probe.bucket + 1);
  *probe.bucket = probe.tag | ((old + 1) & slot_count_mask);
}

void AdmissionSketch::forget(Key key) {
  const std::uint64_t hash = hash_key(key);
  Slot* const slots = partitions_[partitioner_.partition_of(key, hash)];
  if (slots == nullptr) return;
  const Probe probe = probe_in(slots, hash);
  remove_slot(probe.bucket, slot_of(probe));
}

std::span<const Slot> AdmissionSketch::slots(std::uint32_t partition) const {
  return {partitions_[partition], partitions_[partition] == nullptr ? 0 : buckets_ * bucket_slots};
}

std::span<Slot> AdmissionSketch::make_slots(std::uint32_t partition) {
  Slot*& slots = partitions_[partition];
  if (slots == nullptr && spare_.empty()) {
    slots = reinterpret_cast<Slot*>(arena_.take(buckets_ * sketch_bucket_bytes));
  } else if (slots == nullptr) {
    slots = spare_.back();
    spare_.pop_back();
  }
  return {slots, buckets_ * bucket_slots};
}

void AdmissionSketch::drop(std::uint32_t partition) {
  if (partitions_[partition] == nullptr) return;
  spare_.push_back(partitions_[partition]);
  std::fill_n(std::exchange(partitions_[partition], nullptr), buckets_ * bucket_slots, 0);
}

}  // namespace shardwire

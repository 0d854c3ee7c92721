// Moves a batch's rows between the caller's memory and each chunk's frames, with as few copies as
// the chunk's link allows. In order of preference:
//
// - Directly from or into `Slots`, if the link can share them. Non-contiguous rows need a mapped
//   link, which gets the "window" from the chunk's first slot to its last, plus the slot numbers.
// - Through a pooled segment, if the link can share memory but the caller's is not shareable.
// - From or into the caller's memory, borrowed, if the plan keeps the caller's order.
// - Otherwise gathered before sending, and scattered on arrival.
//
// Rows sent as bfloat16 use one of the last two ways, and are rounded as each chunk is sent.
#pragma once

#include <shardwire/broker/link.hpp>

#include "actors/requests/batch_plan.hpp"
#include "storage/memory/segment_pool.hpp"

namespace shardwire {

/// The range of a plan's unique indices that one request carries.
struct Chunk {
  std::size_t first;
  std::size_t count;
  Sharing sharing;  ///< How the link to the chunk's shard can share memory.
};

struct BatchLayout {
  const BatchPlan& plan;
  std::size_t dim;
  bool narrow;
  const SegmentPool& pool;

  std::size_t slot_of(std::size_t unique_index) const {
    return plan.keeps_order() ? unique_index : plan.slots.data()[unique_index];
  }
  std::size_t slots_spanned(const Chunk& chunk) const {
    return slot_of(chunk.first + chunk.count - 1) - slot_of(chunk.first) + 1;
  }
};

/// Attaches input rows to requests during `make_parts`. Throws std::bad_alloc.
class BatchInput {
 public:
  /// `lendable` is the same rows in a shared segment, or empty. `is_stable` promises that the rows
  /// do not change before they are sent. Repeated keys' rows are summed, unless `last_wins`.
  BatchInput(BatchLayout layout, std::span<const float> rows, View<const float> lendable,
             bool is_stable, bool last_wins)
      : layout_(layout),
        rows_(rows),
        lendable_(std::move(lendable)),
        can_send_in_place_(is_stable && layout.plan.repeats.empty()),
        last_wins_(last_wins) {}

  /// Adds the chunk's rows to its request. Returns what it borrowed, if anything.
  Bytes attach(const Chunk& chunk, Frame& request);

  /// Merges repeated keys' rows into the attached rows. Call it after the last `attach`.
  void merge_repeats() const;

 private:
  void gather(const Chunk& chunk, float* out) const;

  BatchLayout layout_;
  std::span<const float> rows_;
  View<const float> lendable_;
  bool can_send_in_place_;
  bool last_wins_;
  View<float> gathered_;  // By unique index.
};

/// Lends requests the buffers for their replies during `make_parts`. Throws std::bad_alloc.
class BatchOutput {
 public:
  BatchOutput(BatchLayout layout, std::span<float> rows, View<float> lendable)
      : layout_(layout), rows_(rows), lendable_(std::move(lendable)) {}

  /// Sets `request.loan` if possible. Returns where arriving rows need no further copy, or null.
  const float* attach(const Chunk& chunk, Frame& request);

 private:
  BatchLayout layout_;
  std::span<float> rows_;
  View<float> lendable_;
  View<float> pooled_;  // By unique index.
};

/// Returns a function that rounds the request's rows to bfloat16. Throws std::bad_alloc.
std::function<void(Frame&)> narrowing_of(const Frame& request);

/// Copies a reply's rows into their slots. False if they have the wrong size.
bool scatter(const BatchLayout& layout, const Chunk& chunk, std::span<const float> reply,
             std::span<float> rows);

}  // namespace shardwire

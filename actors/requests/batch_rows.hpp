// How a batch's rows get between the caller's memory and each chunk's frames, in as few copies as
// the chunk's link allows:
//
// - From or into `Slots` themselves, if the link can use them. Rows that lie apart need a link that
//   maps them. It gets the window from the chunk's first slot to its last, and the slots' numbers.
// - Through a pooled segment, if the link can use one but the caller's memory is in none.
// - From or into the caller's memory, borrowed, if the plan keeps the caller's order.
// - Else gathered before they leave, and scattered as they arrive.
//
// Rows that travel as bfloat16 take one of the last two ways, and are rounded as each chunk leaves.
#pragma once

#include <shardwire/broker/link.hpp>

#include "actors/requests/batch_plan.hpp"
#include "storage/memory/segment_pool.hpp"

namespace shardwire {

/// The places of a plan that one request carries.
struct Chunk {
  std::size_t first;
  std::size_t count;
  Sharing sharing;  ///< Of its link.
};

/// What both directions need to know.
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

/// Lives while a call is cut. Throws std::bad_alloc.
class BatchInput {
 public:
  /// `lendable` is the same rows in a segment, or empty. `steady` says that they stay as they are
  /// until they have left. Repeats are summed, or with `last_wins` replace.
  BatchInput(BatchLayout layout, std::span<const float> rows, View<const float> lendable,
             bool is_stable, bool last_wins)
      : layout_(layout),
        rows_(rows),
        lendable_(std::move(lendable)),
        can_send_in_place_(is_stable && layout.plan.repeats.empty()),
        last_wins_(last_wins) {}

  /// Adds the chunk's rows to its request. Returns what it borrowed, if anything.
  Bytes attach(const Chunk& chunk, Frame& request);

  /// Comes after all chunks, and completes the rows that they were given.
  void merge_repeats() const;

 private:
  void gather(const Chunk& chunk, float* out) const;

  BatchLayout layout_;
  std::span<const float> rows_;
  View<const float> lendable_;
  bool can_send_in_place_;
  bool last_wins_;
  View<float> gathered_;  // By place.
};

/// Lives while a call is cut. Throws std::bad_alloc.
class BatchOutput {
 public:
  BatchOutput(BatchLayout layout, std::span<float> rows, View<float> lendable)
      : layout_(layout), rows_(rows), lendable_(std::move(lendable)) {}

  /// Gives the request its loan, if there is any. Returns where the rows will be if they need no
  /// more copying, or null.
  const float* attach(const Chunk& chunk, Frame& request);

 private:
  BatchLayout layout_;
  std::span<float> rows_;
  View<float> lendable_;
  View<float> pooled_;  // By place.
};

/// What rounds the rows that `BatchInput` gave the request. Throws std::bad_alloc.
std::function<void(Frame&)> narrowing_of(const Frame& request);

/// Copies a reply's rows into their slots. False if they have the wrong size.
bool scatter(const BatchLayout& layout, const Chunk& chunk, std::span<const float> reply,
             std::span<float> rows);

}  // namespace shardwire

#include "actors/requests/batch_rows.hpp"

#include <algorithm>
#include <functional>

#include "actors/runtime/waiting.hpp"
#include "storage/kernels/element_kernels.hpp"
#include "storage/memory/borrowed.hpp"

namespace shardwire {
namespace {

bool can_lend(const BatchLayout& layout, const Chunk& chunk) {
  return chunk.sharing != Sharing::none && !layout.narrow &&
         chunk.count * layout.dim * sizeof(float) >= least_lent_bytes;
}

/// The range of `slots` that spans the chunk's rows. Empty if the chunk's link cannot use it.
template <class Float>
View<Float> window_of(const BatchLayout& layout, const Chunk& chunk, const View<Float>& slots,
                      Frame& request) {
  if (slots.empty() || !can_lend(layout, chunk)) return {};
  const std::size_t spanned = layout.slots_spanned(chunk);
  if (spanned != chunk.count) {
    const bool fits = spanned * layout.dim * sizeof(float) <= max_part_bytes;
    if (chunk.sharing != Sharing::mapped || !fits) return {};
    request.parts[2] = layout.plan.slots.slice(chunk.first, chunk.count).as<const std::byte>();
  }
  return slots.slice(layout.slot_of(chunk.first) * layout.dim, spanned * layout.dim);
}

/// A pooled buffer with one row per unique key. Empty if the link or the pool cannot provide one.
View<float> from_pool(const BatchLayout& layout, const Chunk& chunk) {
  if (!can_lend(layout, chunk)) return {};
  return layout.pool.take(layout.plan.keys.size() * layout.dim * sizeof(float)).as<float>();
}

}  // namespace

Bytes BatchInput::attach(const Chunk& chunk, Frame& request) {
  const std::size_t offset = chunk.first * layout_.dim;
  const std::size_t floats = chunk.count * layout_.dim;
  const std::size_t all_floats = layout_.plan.keys.size() * layout_.dim;
  Bytes& part = request.parts[1];
  if (can_send_in_place_) {
    part = window_of(layout_, chunk, lendable_, request).as<const std::byte>();
    if (!part.empty()) return {};
  }

  if (gathered_.empty()) gathered_ = from_pool(layout_, chunk);
  if (gathered_.empty() && can_send_in_place_ && layout_.plan.keeps_order() &&
      rows_.size_bytes() >= least_lent_bytes) {
    return part = borrow_input(std::as_bytes(rows_.subspan(offset, floats)));
  }
  if (gathered_.empty()) gathered_ = allocate<float>(all_floats);
  gather(chunk, gathered_.data() + offset);
  part = gathered_.slice(offset, floats).as<const std::byte>();
  return {};
}

void BatchInput::gather(const Chunk& chunk, float* out) const {
  const std::size_t dim = layout_.dim;
  if (layout_.plan.keeps_order()) {
    std::copy_n(&rows_[chunk.first * dim], chunk.count * dim, out);
    return;
  }
  const std::uint32_t* slots = layout_.plan.slots.data() + chunk.first;
  for (std::size_t i = 0; i < chunk.count; ++i) {
    std::copy_n(&rows_[slots[i] * dim], dim, out + (i * dim));
  }
}

void BatchInput::merge_repeats() const {
  const std::size_t dim = layout_.dim;
  float* const out = gathered_.data();
  const std::span<const BatchPlan::Repeat> repeats = layout_.plan.repeats.span();
  for_each_interruptibly(repeats.size(), dim * sizeof(float), [&](std::size_t i) {
    const auto [slot, unique_index] = repeats[i];
    const float* from = &rows_[slot * dim];
    float* to = out + (unique_index * dim);
    if (last_wins_) {
      std::copy_n(from, dim, to);
    } else {
      std::transform(to, to + dim, from, to, std::plus());
    }
  });
}

// Allocates now, when a failure can still reject the call, but touches the pages only on sending.
std::function<void(Frame&)> narrowing_of(const Frame& request) {
  return [room = allocate_bytes(request.parts[1].size() / 2)](Frame& leaving) {
    const auto rows = leaving.parts[1].span_of<const float>();
    narrow(Type::bfloat16, rows.data(), room.data(), rows.size());
    leaving.parts[1] = room;
  };
}

const float* BatchOutput::attach(const Chunk& chunk, Frame& request) {
  if (const View<float> window = window_of(layout_, chunk, lendable_, request); !window.empty()) {
    request.loan = window.as<std::byte>();
    return window.data();
  }
  const std::size_t offset = chunk.first * layout_.dim;
  const std::size_t floats = chunk.count * layout_.dim;
  if (pooled_.empty()) pooled_ = from_pool(layout_, chunk);
  if (!pooled_.empty() && can_lend(layout_, chunk)) {
    request.loan = pooled_.slice(offset, floats).as<std::byte>();
  } else if (layout_.plan.keeps_order() && !layout_.narrow &&
             floats * sizeof(float) >= least_lent_bytes) {
    request.loan = borrow_output(std::as_writable_bytes(rows_.subspan(offset, floats)));
    return &rows_[offset];
  }
  return nullptr;
}

bool scatter(const BatchLayout& layout, const Chunk& chunk, std::span<const float> reply,
             std::span<float> rows) {
  const std::size_t dim = layout.dim;
  // A whole window arrives as a copy if the link broke while the shard was filling it.
  const bool is_window = reply.size() == layout.slots_spanned(chunk) * dim;
  if (!is_window && reply.size() != chunk.count * dim) return false;
  const std::size_t first_slot = layout.slot_of(chunk.first);
  if (is_window && reply.size() == chunk.count * dim) {
    copy_across(std::as_bytes(reply).data(), reinterpret_cast<std::byte*>(&rows[first_slot * dim]),
                reply.size_bytes());
    return true;
  }
  const std::uint32_t* slots = layout.plan.slots.data() + chunk.first;
  for (std::size_t i = 0; i < chunk.count; ++i) {
    std::copy_n(&reply[(is_window ? slots[i] - first_slot : i) * dim], dim, &rows[slots[i] * dim]);
  }
  return true;
}

}  // namespace shardwire

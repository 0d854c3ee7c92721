#pragma once

#include <shardwire/status.hpp>

#include <atomic>
#include <concepts>
#include <cstdint>
#include <memory>
#include <span>

namespace shardwire {

class SlotsMemory;

/// A page-aligned buffer of rows that shared memory and RDMA can access directly, followed by a
/// status word. Get one from `Worker::slots`. Slot `i` holds the row of `keys[i]`, and a call may
/// use fewer slots than there are. Only one call may use the buffer at a time: a second fails with
/// `busy`. Do not write to any slot until the call has ended.
class Slots {
 public:
  Slots(Slots&&) noexcept = default;
  Slots& operator=(Slots&&) noexcept = default;
  ~Slots() = default;

  std::size_t size() const { return values_.size() / dim_; }
  std::size_t dim() const { return dim_; }

  /// All slots, contiguously.
  std::span<float> values() { return values_; }
  std::span<const float> values() const { return values_; }

  std::span<float> operator[](std::size_t slot) { return values_.subspan(slot * dim_, dim_); }
  std::span<const float> operator[](std::size_t slot) const {
    return values_.subspan(slot * dim_, dim_);
  }

  /// The `Code` of the latest call, which any thread may poll. It is `ok` at first, `pending` once
  /// a call is submitted, and then changes once, after every row is visible. If the call's last Rpc
  /// is destroyed, it becomes `cancelled` and the slots are free, even though a write continues.
  const std::atomic<std::int32_t>& status_word() const;
  Code status() const { return static_cast<Code>(status_word().load()); }

 private:
  friend class Worker;
  template <class>
  friend class Rows;

  explicit Slots(std::shared_ptr<SlotsMemory> memory);

  std::shared_ptr<SlotsMemory> memory_;
  std::span<float> values_;
  std::size_t dim_;
};

/// The rows that a call reads or writes. Do not construct one: pass `Slots`, or any contiguous
/// range of floats with exactly one row per key.
template <class Float>
class Rows {
 public:
  Rows() = default;
  Rows(std::conditional_t<std::is_const_v<Float>, const Slots, Slots>& slots)
      : values_(slots.values()), slots_(slots.memory_) {}

  template <class Range>
    requires std::convertible_to<Range, std::span<Float>>
  Rows(Range&& range) : values_(std::forward<Range>(range)) {}

 private:
  friend class BatchCall;

  std::span<Float> values_;
  std::shared_ptr<SlotsMemory> slots_;
};

}  // namespace shardwire

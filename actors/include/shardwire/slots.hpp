#pragma once

#include <shardwire/status.hpp>

#include <atomic>
#include <concepts>
#include <cstdint>
#include <memory>
#include <span>

namespace shardwire {

class SlotsMemory;

/// Room for rows, in whole pages that a broker can write into, with a status word after the last
/// slot. Made by `Worker::slots`. Slot `i` holds the row of `keys[i]`, and a batch may use fewer
/// slots than there are. Slots serve one call at a time; a second gets `busy`. Nobody else may
/// write to any of them until that call has ended.
class Slots {
 public:
  Slots(Slots&&) noexcept = default;
  Slots& operator=(Slots&&) noexcept = default;
  ~Slots() = default;

  std::size_t size() const { return values_.size() / dim_; }
  std::size_t dim() const { return dim_; }

  /// All slots, one after the other.
  std::span<float> values() { return values_; }
  std::span<const float> values() const { return values_; }

  std::span<float> operator[](std::size_t slot) { return values_.subspan(slot * dim_, dim_); }
  std::span<const float> operator[](std::size_t slot) const {
    return values_.subspan(slot * dim_, dim_);
  }

  /// A `Code`. It reads `pending` from the moment a call is submitted, and changes once, after
  /// every row is visible. Any thread may poll it. New slots read `ok`. If the call loses its
  /// last Rpc, they are free at once and read `cancelled`, even though a write goes on.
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

/// The rows that a call reads or writes: `Slots`, or any contiguous range of exactly one row for
/// each key. Only ever a parameter.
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

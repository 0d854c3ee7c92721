#pragma once

#include <shardwire/status.hpp>

#include <atomic>

#include "storage/memory/shareable_pages.hpp"

namespace shardwire {

/// The pages behind `Slots`. A call keeps them alive even if the caller destroys the `Slots`.
class SlotsMemory {
 public:
  /// Throws std::bad_alloc.
  SlotsMemory(std::size_t count, std::size_t dim, bool share)
      : dim_(dim),
        floats_(count * dim),
        pages_((floats_ * sizeof(float)) + sizeof(Word), share),
        word_(new(values().data() + floats_) Word(static_cast<std::int32_t>(Code::ok))) {}

  std::size_t dim() const { return dim_; }
  std::span<float> values() const { return pages_.own().span_of<float>().first(floats_); }
  const std::atomic<std::int32_t>& word() const { return *word_; }

  /// False if another call is using the slots. Only the claiming call may use the methods below.
  bool claim() { return word_->exchange(static_cast<std::int32_t>(Code::pending)) != 0; }

  /// The values as a view that links may share. Empty if they are not in a shared segment.
  View<float> lendable() const { return pages_.lendable().as<float>(); }

  /// Abandoning a write forces a copy of all the pages. So lend them only to a write that uses at
  /// least a quarter of them, and only if no earlier write has forced such a copy.
  bool should_lend_to_write(std::size_t floats) const {
    return !had_cancelled_write_ && floats >= floats_ / 4;
  }

  /// Moves to new pages if a former primary may still write to these. Returns whether it has.
  bool leave_unreusable_pages() { return pages_.is_unreusable() && pages_.take_back(); }

  /// Publishes `code`. After a failure or a broken link, first takes the pages back from the shard,
  /// which may still be using them.
  void release(Code code, bool of_write) {
    if ((code != Code::ok || pages_.is_unreusable()) && pages_.take_back())
      had_cancelled_write_ |= of_write && code == Code::cancelled;
    word_->store(static_cast<std::int32_t>(code), std::memory_order_release);
  }

 private:
  using Word = std::atomic<std::int32_t>;

  std::size_t dim_;
  std::size_t floats_;
  ShareablePages pages_;
  Word* word_;
  bool had_cancelled_write_ = false;
};

}  // namespace shardwire

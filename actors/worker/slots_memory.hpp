#pragma once

#include <shardwire/resource.hpp>
#include <shardwire/status.hpp>

#include <atomic>

namespace shardwire {

/// The pages behind `Slots`. A call keeps them alive, whatever its caller does.
class SlotsMemory {
 public:
  /// Throws std::bad_alloc.
  SlotsMemory(std::size_t count, std::size_t dim)
      : dim_(dim),
        pages_(map_pages((count * dim * sizeof(float)) + sizeof(Word))),
        word_(new(pages_.data() + pages_.size() - sizeof(Word))
                  Word(static_cast<std::int32_t>(Code::ok))) {}

  std::size_t dim() const { return dim_; }
  std::span<float> values() const {
    return pages_.slice(0, pages_.size() - sizeof(Word)).as<float>().span();
  }
  const std::atomic<std::int32_t>& word() const { return *word_; }

  /// Takes the slots for a call. False if another has them.
  bool claim() { return word_->exchange(static_cast<std::int32_t>(Code::pending)) != 0; }
  void settle(Code code) { word_->store(static_cast<std::int32_t>(code)); }

 private:
  using Word = std::atomic<std::int32_t>;

  std::size_t dim_;
  MutableBytes pages_;
  Word* word_;
};

}  // namespace shardwire

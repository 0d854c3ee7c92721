#include <shardwire/resource.hpp>

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <mutex>
#include <new>

#include "storage/memory/borrowed.hpp"
#include "storage/memory/recycler.hpp"

namespace shardwire {
namespace {

/// Caches up to `max_kept_bytes` of freed blocks, by size rounded up to a power of two.
class BlockPool {
 public:
  static BlockPool& instance() {
    static auto* pool = new BlockPool;  // Never destroyed: a static Worker may outlive it.
    return *pool;
  }

  static bool serves(std::size_t size) { return size > smallest && size <= largest; }

  void* take(std::size_t size) {
    {
      const std::scoped_lock lock(mutex_);
      if (Block*& head = list_for(size); head != nullptr) {
        kept_bytes_ -= std::bit_ceil(size);
        return std::exchange(head, head->next);
      }
    }
    return ::operator new(std::bit_ceil(size), alignment);
  }

  void give(void* block, std::size_t size) {
    {
      const std::scoped_lock lock(mutex_);
      if (kept_bytes_ + std::bit_ceil(size) <= max_kept_bytes) {
        kept_bytes_ += std::bit_ceil(size);
        list_for(size) = new (block) Block{list_for(size)};
        return;
      }
    }
    ::operator delete(block, alignment);
  }

 private:
  // Hold the mutex across fork, or the child could inherit it locked by a thread that it lacks.
  BlockPool() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  struct Block {
    Block* next;
  };
  static constexpr std::size_t smallest = 2048;
  static constexpr std::size_t largest = std::size_t{8} << 20U;
  static constexpr std::size_t max_kept_bytes = std::size_t{32} << 20U;
  static constexpr std::align_val_t alignment{cache_line_bytes};

  Block*& list_for(std::size_t size) { return lists_[std::bit_width(size - 1)]; }

  std::mutex mutex_;
  std::array<Block*, std::bit_width(largest)> lists_{};
  std::size_t kept_bytes_ = 0;
};

class Heap final : public Resource {
 public:
  explicit Heap(std::size_t size) : Resource({static_cast<std::byte*>(take(size)), size}) {}

  ~Heap() override {
    if (BlockPool::serves(bytes().size())) {
      BlockPool::instance().give(bytes().data(), bytes().size());
    } else {
      SmallBlocks::give(bytes().data(), bytes().size());
    }
  }

 private:
  static void* take(std::size_t size) {
    return BlockPool::serves(size) ? BlockPool::instance().take(size) : SmallBlocks::take(size);
  }
};

class Pages final : public Resource {
 public:
  explicit Pages(std::size_t size) : Resource({}) {
    const std::size_t alignment = std::min(std::bit_floor(size), huge_page_bytes);
    mapped_size_ = size + alignment;
    mapped_ =
        mmap(nullptr, mapped_size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped_ == MAP_FAILED) throw std::bad_alloc();
    void* start = mapped_;
    std::size_t space = mapped_size_;
    std::align(alignment, size, start, space);
    if (size >= huge_page_bytes) madvise(start, size, MADV_HUGEPAGE);  // Small pages work too.
    move_to({static_cast<std::byte*>(start), size});
  }

  ~Pages() override { munmap(mapped_, mapped_size_); }

 private:
  void* mapped_;
  std::size_t mapped_size_;
};

class Borrowed final : public Resource {
 public:
  // `own_` is allocated now, while a failure can still refuse the call, because `detach` must not
  // fail. Until then it is untouched, and so takes no physical pages.
  Borrowed(std::span<std::byte> lent, bool keep_contents)
      : Resource(lent), keep_contents_(keep_contents), own_(lent.size()) {}

  void detach() noexcept override {
    if (bytes().data() == own_.bytes().data()) return;
    if (keep_contents_) std::ranges::copy(bytes(), own_.bytes().data());
    move_to(own_.bytes());
  }

 private:
  bool keep_contents_;
  Heap own_;
};

}  // namespace

MutableBytes allocate_bytes(std::size_t size) {
  return size == 0 ? MutableBytes() : MutableBytes(make_recycled<Heap>(size));
}

MutableBytes copy_of(std::span<const std::byte> bytes) {
  MutableBytes copy = allocate_bytes(bytes.size());
  std::copy(bytes.begin(), bytes.end(), copy.data());
  return copy;
}

std::span<std::byte> GrowingHeap::grow_by(std::size_t size) {
  const std::size_t used = bytes().size();
  if (size > room_.size() - used) reserve(used + std::max(used, size));
  if (size > room_.size() - used) throw std::bad_alloc();  // The sum has wrapped around.
  move_to(room_.span().first(used + size));
  return bytes().subspan(used);
}

void GrowingHeap::reserve(std::size_t size) {
  if (size <= room_.size()) return;
  MutableBytes larger = allocate_bytes(size);
  std::ranges::copy(bytes(), larger.data());
  move_to(larger.span().first(bytes().size()));
  room_ = std::move(larger);
}

MutableBytes map_pages(std::size_t size) {
  return size == 0 ? MutableBytes()
                   : MutableBytes(std::make_shared<Pages>(detail::bytes_of<std::byte>(size)));
}

Bytes borrow_input(std::span<const std::byte> bytes) {
  // The cast is safe, because `Bytes` gives no write access.
  const std::span lent(const_cast<std::byte*>(bytes.data()), bytes.size());
  return Bytes(std::make_shared<Borrowed>(lent, true));
}

MutableBytes borrow_output(std::span<std::byte> bytes) {
  return MutableBytes(std::make_shared<Borrowed>(bytes, false));
}

}  // namespace shardwire

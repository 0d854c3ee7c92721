// Per-thread free lists for small blocks. A call allocates about twenty small objects, which with
// malloc would take a sixth of a small call's time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

namespace shardwire {

class SmallBlocks {
 public:
#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t largest = 0;  // So that ASan sees every allocation and free.
#else
  static constexpr std::size_t largest = 2080;
#endif

  static void* take(std::size_t size) {
    if (size >= largest) return ::operator new(size);
    List& list = lists[size / step];
    if (list.first == nullptr) return ::operator new(((size / step) + 1) * step);
    ++list.room;
    return std::exchange(list.first, list.first->next);
  }

  /// A block may be given back on a different thread than the one that took it.
  static void give(void* block, std::size_t size) {
    if (size >= largest || (lists[size / step].room == 0 && !open()))
      return ::operator delete(block);
    List& list = lists[size / step];
    --list.room;
    list.first = new (block) Block{list.first};
  }

 private:
  struct Block {
    Block* next;
  };
  struct List {
    Block* first;
    std::size_t room;
  };
  static constexpr std::size_t step = 32;

  /// Enables this thread's lists until the thread ends. Returns false on every call but the first.
  static bool open();

  static constinit inline thread_local std::array<List, (largest / step) + 1> lists{};
};

template <class T>
struct Recycler {
  using value_type = T;

  Recycler() = default;
  template <class U>
  Recycler(Recycler<U> /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may well be a pointer.
  T* allocate(std::size_t count) { return static_cast<T*>(SmallBlocks::take(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { SmallBlocks::give(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const Recycler&) const = default;
};

template <class K, class V>
using RecycledMap = std::map<K, V, std::less<>, Recycler<std::pair<const K, V>>>;
template <class K>
using RecycledSet = std::set<K, std::less<>, Recycler<K>>;
template <class T>
using RecycledVector = std::vector<T, Recycler<T>>;

template <class T, class... Args>
std::shared_ptr<T> make_recycled(Args&&... args) {
  return std::allocate_shared<T>(Recycler<T>(), std::forward<Args>(args)...);
}

}  // namespace shardwire

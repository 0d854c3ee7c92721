#include "storage/memory/recycler.hpp"

namespace shardwire {

bool SmallBlocks::open() {
  static constexpr std::size_t blocks_per_list = 32;
  struct Opening {
    Opening() {
      for (List& list : lists) list.room = blocks_per_list;
    }
    ~Opening() {
      for (List& list : lists) {
        while (list.first != nullptr)
          ::operator delete(std::exchange(list.first, list.first->next));
        list.room = 0;
      }
    }
  };
  static constinit thread_local bool was_opened = false;
  if (std::exchange(was_opened, true)) return false;
  static const thread_local Opening opening;
  return true;
}

}  // namespace shardwire

#include "slots_cache.hpp"

#include <fcntl.h>
#include <nanobind/ndarray.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <list>
#include <system_error>

namespace shardwire::python {
namespace {

constexpr std::size_t min_bytes = std::size_t{32} << 10U;
constexpr std::size_t max_bytes = std::size_t{128} << 20U;
constexpr std::size_t max_blocks = 64;  // Each block holds a file descriptor.

struct Block {
  Slots slots;
  const Worker* owner;  // Null once retired.
  bool is_lent = false;
};

/// The cached blocks, most recently lent first. Leaked, as a NumPy array may outlive statics.
std::list<Block>& blocks() {
  static auto& all = *new std::list<Block>;
  return all;
}

/// Open during a fork. The child closes this pipe once it has copied the lent blocks.
thread_local std::array<int, 2> fork_pipe{-1, -1};

void free_retired() {
  blocks().remove_if([](const Block& block) { return block.owner == nullptr && !block.is_lent; });
}

bool make_room(std::size_t bytes) {
  for (const Block& block : blocks()) bytes += block.slots.values().size_bytes();
  for (auto it = blocks().end(); bytes > max_bytes || blocks().size() == max_blocks;) {
    if (it == blocks().begin()) return false;
    if ((--it)->is_lent) continue;
    bytes -= it->slots.values().size_bytes();
    it = blocks().erase(it);
  }
  return true;
}

void make_private(std::span<float> values) {
  const std::size_t size = values.size_bytes();
  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) throw std::bad_alloc();
  std::memcpy(copy, values.data(), size);
  if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, values.data()) == MAP_FAILED)
    throw std::bad_alloc();
}

}  // namespace

LentSlots lend_slots(const Worker& worker, std::size_t count, std::size_t dim) {
  const std::size_t capacity = std::bit_ceil(count);
  const std::size_t bytes = capacity * dim * sizeof(float);
  if (bytes < min_bytes || bytes > max_bytes / 2) return {};
  auto block = std::ranges::find_if(blocks(), [&](const Block& cached) {
    return !cached.is_lent && cached.owner == &worker && cached.slots.size() == capacity &&
           cached.slots.dim() == dim;
  });
  if (block == blocks().end()) {
    if (!make_room(bytes)) return {};
    block = blocks().insert(blocks().end(), {worker.slots(capacity, dim).value(), &worker});
  }
  blocks().splice(blocks().begin(), blocks(), block);
  block->is_lent = true;
  const nb::capsule loan(&*block, [](void* returned) noexcept {
    static_cast<Block*>(returned)->is_lent = false;
    free_retired();
  });
  return {&block->slots,
          nb::ndarray<nb::numpy, float>(block->slots.values().data(), {count, dim}, loan).cast()};
}

void retire_slots(const Worker& worker) {
  for (Block& block : blocks()) {
    if (block.owner == &worker) block.owner = nullptr;
  }
  free_retired();
}

void prepare_slots_for_fork() {
  if (std::ranges::any_of(blocks(), &Block::is_lent) && pipe2(fork_pipe.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::system_category(), "pipe");
}

void retire_slots_after_fork(bool in_child) {
  for (Block& block : blocks()) {
    if (block.is_lent || in_child) block.owner = nullptr;
    if (block.is_lent && in_child) make_private(block.slots.values());
  }
  free_retired();
  const auto [from_child, to_parent] = std::exchange(fork_pipe, {-1, -1});
  if (from_child < 0) return;
  close(to_parent);
  pollfd closed{from_child, POLLIN, 0};
  if (!in_child) poll(&closed, 1, 10'000);
  close(from_child);
}

}  // namespace shardwire::python

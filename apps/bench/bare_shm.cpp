#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "bare.hpp"
#include "child.hpp"

namespace shardwire::bench {
namespace {

constexpr int max_spins = 1'000'000;

/// The header of the shared mapping. The batch's values follow it.
struct Mailbox {
  alignas(64) std::atomic<int> last_request;
  std::size_t count;
  Operation operation;
  alignas(64) std::atomic<int> last_reply;
  // The server sleeps when idle, or its spinning would take a core from the other contenders.
  alignas(64) std::atomic<bool> is_sleeping;
  sem_t wakeup;
  alignas(64) std::array<Key, max_batch> keys;
};

void serve(Mailbox& box, std::span<float> values, TableShape shape, const MessageSocket& parent) {
  const auto table = make_bare_in_process(shape);
  parent.send_text("ready");
  for (int request = 1;; ++request) {
    for (int spins = 0; box.last_request != request; ++spins) {
      if (spins < max_spins) continue;
      box.is_sleeping = true;
      if (box.last_request != request) sem_wait(&box.wakeup);
      box.is_sleeping = false;
    }
    table->call(box.operation, std::span(box.keys).first(box.count), values);
    box.last_reply = request;
  }
}

Mailbox& map_mailbox(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "mmap");
  auto* box = new (memory) Mailbox{};
  require(sem_init(&box->wakeup, 1, 0) == 0, "sem_init");
  return *box;
}

class BareShm final : public Contender {
 public:
  explicit BareShm(TableShape shape)
      : bytes_(sizeof(Mailbox) + (max_batch * shape.dim * sizeof(float))),
        box_(map_mailbox(bytes_)),
        values_(reinterpret_cast<float*>(&box_ + 1), max_batch * shape.dim),
        server_([&](const MessageSocket& parent) { serve(box_, values_, shape, parent); }) {}
  ~BareShm() override { munmap(&box_, bytes_); }

  std::span<float> own_values(std::size_t /*call*/) override { return values_; }

  void call(Operation operation, std::span<const Key> keys, std::span<float> /*own*/) override {
    std::ranges::copy(keys, box_.keys.begin());
    box_.count = keys.size();
    box_.operation = operation;
    box_.last_request = ++request_;
    if (box_.is_sleeping) sem_post(&box_.wakeup);
    for (int spins = 0; box_.last_reply != request_; ++spins) {
      if (spins > max_spins) sched_yield();
    }
  }

 private:
  std::size_t bytes_;
  Mailbox& box_;
  std::span<float> values_;
  Child server_;
  int request_ = 0;
};

}  // namespace

std::unique_ptr<Contender> make_bare_shm(TableShape shape) {
  return std::make_unique<BareShm>(shape);
}

}  // namespace shardwire::bench

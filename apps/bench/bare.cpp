#include "bare.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "child.hpp"

namespace shardwire::bench {
namespace {

/// Zeroed memory: on huge pages if `sharing` is MAP_PRIVATE, or shared with children if MAP_SHARED.
template <class T>
class MappedArray {
 public:
  explicit MappedArray(std::size_t count, int sharing = MAP_PRIVATE) : bytes_(count * sizeof(T)) {
    memory_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    require(memory_ != MAP_FAILED, "mmap");
    if (sharing == MAP_PRIVATE) madvise(memory_, bytes_, MADV_HUGEPAGE);
  }
  MappedArray(const MappedArray&) = delete;
  MappedArray& operator=(const MappedArray&) = delete;
  ~MappedArray() { munmap(memory_, bytes_); }

  T& operator[](std::size_t index) const { return static_cast<T*>(memory_)[index]; }

 private:
  std::size_t bytes_;
  void* memory_;
};

#ifdef __x86_64__
#define WIDEST_VECTORS [[gnu::target_clones("arch=x86-64-v3", "default")]]
#else
#define WIDEST_VECTORS
#endif

/// Copies `rows` to `values` for a pull, or applies SGD for an update. `dim` is a multiple of 8.
WIDEST_VECTORS void move_rows(Operation operation, std::span<float* const> rows, std::size_t dim,
                              float* values) {
  using Float8 = float __attribute__((vector_size(32), aligned(4)));
  constexpr std::size_t ahead = 8;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i + ahead < rows.size()) {
      for (std::size_t at = 0; at < dim; at += 16) __builtin_prefetch(rows[i + ahead] + at);
    }
    auto* row = reinterpret_cast<Float8*>(rows[i]);
    auto* value = reinterpret_cast<Float8*>(values + (i * dim));
    for (std::size_t at = 0; at < dim / 8; ++at) {
      if (operation == Operation::pull) {
        value[at] = row[at];
      } else {
        row[at] -= learning_rate * value[at];
      }
    }
  }
}

/// A half-full open-addressing table on huge pages. Probes and copies in two prefetched passes.
class BareTable final : public Contender {
 public:
  explicit BareTable(TableShape shape)
      : dim_(shape.dim), capacity_(2 * shape.rows), rows_(shape.rows * dim_), index_(capacity_) {
    std::fill_n(&rows_[0], shape.rows * dim_, 1.0F);
    for (std::size_t row = 0; row < shape.rows; ++row) {
      probe(key_of(row), 0) = {key_of(row), &rows_[row * dim_]};
    }
  }

  void call(Operation operation, std::span<const Key> keys, std::span<float> values) override {
    constexpr std::size_t ahead = 16;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (i + ahead < keys.size()) __builtin_prefetch(&index_[home_slot(keys[i + ahead])]);
      found_[i] = probe(keys[i], keys[i]).row;
    }
    move_rows(operation, std::span(found_).first(keys.size()), dim_, values.data());
  }

 private:
  struct Entry {
    Key key;
    float* row;
  };

  std::size_t home_slot(Key key) const {
    return (((key * 0x9e3779b97f4a7c15U) >> 32U) * capacity_) >> 32U;
  }

  /// Probes linearly from `key`'s home slot for an entry whose key is `wanted` (0 if empty).
  Entry& probe(Key key, Key wanted) const {
    std::size_t at = home_slot(key);
    while (index_[at].key != wanted) at = at + 1 == capacity_ ? 0 : at + 1;
    return index_[at];
  }

  std::size_t dim_;
  std::size_t capacity_;
  MappedArray<float> rows_;
  MappedArray<Entry> index_;
  std::array<float*, max_batch> found_{};
};

struct Request {
  std::uint32_t keys;
  std::uint32_t is_update;
};

template <class T>
bool receive(int link, std::span<T> into) {
  return recv(link, into.data(), into.size_bytes(), MSG_WAITALL) ==
         static_cast<ssize_t>(into.size_bytes());
}

int set_no_delay(int link) {
  const int on = 1;
  require(setsockopt(link, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "setsockopt");
  return link;
}

void serve(TableShape shape, const MessageSocket& parent) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int port = bind_to_loopback(listener);
  require(listen(listener, 1) == 0, "listen");
  BareTable table(shape);
  parent.send_text(std::to_string(port));

  const int link = set_no_delay(accept(listener, nullptr, nullptr));
  std::vector<Key> all_keys(max_batch);
  std::vector<float> all_values(max_batch * shape.dim);
  for (Request request{}; receive(link, std::span(&request, 1));) {
    const std::span keys = std::span(all_keys).first(request.keys);
    require(receive(link, keys), "recv");
    if (request.is_update != 0) {
      const std::span values = std::span(all_values).first(keys.size() * shape.dim);
      require(receive(link, values), "recv");
      table.call(Operation::update, keys, values);
      require(write(link, &request, sizeof request) > 0, "write");
      continue;
    }
    // Send rows in pieces, so that the client reads one piece while the server gathers the next.
    constexpr std::size_t piece = 512;
    for (std::size_t first = 0; first < keys.size(); first += piece) {
      const std::size_t count = std::min(piece, keys.size() - first);
      table.call(Operation::pull, keys.subspan(first, count), all_values);
      require(write(link, all_values.data(), count * shape.dim * sizeof(float)) > 0, "write");
    }
  }
}

class BareTcp final : public Contender {
 public:
  explicit BareTcp(TableShape shape)
      : server_([shape](const MessageSocket& parent) { serve(shape, parent); }),
        link_(set_no_delay(socket(AF_INET, SOCK_STREAM, 0))) {
    const auto port = static_cast<in_port_t>(std::stoi(server_.first_message()));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    require(connect(link_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
            "connect");
  }
  ~BareTcp() override { close(link_); }

  void call(Operation operation, std::span<const Key> keys, std::span<float> values) override {
    const bool is_update = operation == Operation::update;
    Request request{static_cast<std::uint32_t>(keys.size()), is_update ? 1U : 0U};
    const std::array<iovec, 3> pieces{{{&request, sizeof request},
                                       {const_cast<Key*>(keys.data()), keys.size_bytes()},
                                       {values.data(), values.size_bytes()}}};
    require(writev(link_, pieces.data(), is_update ? 3 : 2) > 0, "writev");
    require(is_update ? receive(link_, std::span(&request, 1)) : receive(link_, values), "recv");
  }

 private:
  Child server_;
  int link_;
};

constexpr int max_spins = 1'000'000;

/// The header of the shared mapping. The batch's values follow it.
struct Mailbox {
  Mailbox() { require(sem_init(&wakeup, 1, 0) == 0, "sem_init"); }

  alignas(64) std::atomic<int> last_request;
  std::size_t count = 0;
  Operation operation{};
  alignas(64) std::atomic<int> last_reply;
  // The server sleeps when idle, or its spinning would take a core from the other contenders.
  alignas(64) std::atomic<bool> is_sleeping;
  sem_t wakeup{};
  alignas(64) std::array<Key, max_batch> keys{};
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

class BareShm final : public Contender {
 public:
  explicit BareShm(TableShape shape)
      : memory_(sizeof(Mailbox) + (max_batch * shape.dim * sizeof(float)), MAP_SHARED),
        box_(*new(&memory_[0]) Mailbox),
        values_(reinterpret_cast<float*>(&box_ + 1), max_batch * shape.dim),
        server_([&](const MessageSocket& parent) { serve(box_, values_, shape, parent); }) {}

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
  MappedArray<std::byte> memory_;
  Mailbox& box_;
  std::span<float> values_;
  Child server_;
  int request_ = 0;
};

}  // namespace

std::unique_ptr<Contender> make_bare_in_process(TableShape shape) {
  return std::make_unique<BareTable>(shape);
}

std::unique_ptr<Contender> make_bare_tcp(TableShape shape) {
  return std::make_unique<BareTcp>(shape);
}

std::unique_ptr<Contender> make_bare_shm(TableShape shape) {
  return std::make_unique<BareShm>(shape);
}

}  // namespace shardwire::bench

// Trains tables with a row limit on an endless stream. Prints their size and the server's memory as
// it goes, and their hit rates beside those of exact caches.
#include <fmt/format.h>

#include <list>
#include <map>
#include <unordered_map>

#include "../ours.hpp"
#include "id_stream.hpp"
#include "suite.hpp"

namespace shardwire::bench::eviction {
namespace {

constexpr std::size_t stream_dim = 16;
constexpr std::uint64_t reports = 10;

/// LRU or, with `counts_uses`, LFU that evicts the least recent of the least frequent.
class ExactCache {
 public:
  ExactCache(std::uint64_t limit, bool counts_uses)
      : limit_(limit), increment_(counts_uses ? 1 : 0) {
    entries_.reserve(limit + max_batch);
  }

  /// Like a table, it evicts after the batch. Returns the number of hits.
  std::uint64_t use(std::span<const Key> keys) {
    const std::size_t before = entries_.size();
    for (const Key key : keys) use(key);
    const std::uint64_t hits = keys.size() - (entries_.size() - before);
    while (entries_.size() > limit_) {
      std::list<Key>& least = by_count_.begin()->second;
      entries_.erase(least.front());
      least.pop_front();
      if (least.empty()) by_count_.erase(by_count_.begin());
    }
    return hits;
  }

 private:
  struct Entry {
    std::uint64_t count = 0;
    std::list<Key>::iterator node;
  };

  void use(Key key) {
    const auto [it, is_new] = entries_.try_emplace(key);
    Entry& entry = it->second;
    std::list<Key>& to = by_count_[entry.count + increment_];
    if (is_new) {
      entry.node = to.insert(to.end(), key);
    } else {
      const auto from = by_count_.find(entry.count);
      to.splice(to.end(), from->second, entry.node);
      if (from->second.empty()) by_count_.erase(from);
    }
    entry.count += increment_;
  }

  std::uint64_t limit_;
  std::uint64_t increment_;
  std::unordered_map<Key, Entry> entries_;
  std::map<std::uint64_t, std::list<Key>> by_count_;
};

void compare(const Worker& worker, pid_t server, const char* name, const Eviction& policy,
             std::uint64_t ids, std::uint64_t rows) {
  const Table table = worker.table({.name = name, .dim = stream_dim, .evict = policy}).value();
  ExactCache exact(rows, std::holds_alternative<LeastFrequent>(policy));
  Slots values = worker.slots(max_batch, stream_dim).value();
  std::vector<std::uint8_t> found;
  IdStream stream;
  fmt::print("| {} | Most rows | Server, MB | Hit rate | Exact cache's |\n", name);
  for (std::uint64_t report = 1, drawn = 0; report <= reports; ++report) {
    std::uint64_t lookups = 0;
    std::uint64_t hits = 0;
    std::uint64_t exact_hits = 0;
    std::uint64_t most_rows = 0;
    for (; drawn < ids * report / reports; drawn += max_batch) {
      const std::vector<Key>& keys = stream.next_batch();
      found.resize(keys.size());
      table.pull(keys, values, {.found = found}).wait().value();
      const Rpc update = table.update(keys, values);
      exact_hits += exact.use(keys);
      update.wait().value();
      lookups += keys.size();
      hits += std::ranges::count(found, 1);
      most_rows = std::max(most_rows, table.count().value());
    }
    const auto percent = [&](std::uint64_t count) {
      return 100 * static_cast<double>(count) / static_cast<double>(lookups);
    };
    fmt::print("| {} ids | {} | {:.1f} | {:.2f}% | {:.2f}% |\n", drawn, most_rows,
               static_cast<double>(resident_bytes(server)) / 1e6, percent(hits),
               percent(exact_hits));
    std::fflush(stdout);
  }
  table.drop().value();
}

}  // namespace

void run(std::uint64_t ids, std::uint64_t rows) {
  const std::unique_ptr<Child> job = start_job("shm");
  const Worker worker = join_job("shm", job.get(), "");
  compare(worker, job->pid(), "LeastRecent", LeastRecent{rows}, ids, rows);
  compare(worker, job->pid(), "LeastFrequent", LeastFrequent{rows}, ids, rows);
}

}  // namespace shardwire::bench::eviction

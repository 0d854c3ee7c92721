#include "storage/memory/background_copier.hpp"

#include <algorithm>
#include <utility>

#include "storage/memory/memory_reserve.hpp"

namespace shardwire {
namespace {

// Several huge pages, so that the two threads seldom fault in the same one.
constexpr std::size_t copier_batch_bytes = std::size_t{8} << 20U;

}  // namespace

void BackgroundCopier::add(std::span<const std::byte> from, std::byte* to) {
  batch_.push_back({from, to});
  batch_bytes_ += from.size();
  if (batch_bytes_ < copier_batch_bytes) return;
  batch_bytes_ = 0;
  const bool is_busy =
      running_.valid() && running_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  if (is_busy || MemoryReserve::has_limit()) return run(std::exchange(batch_, {}));
  // If no thread can be started, the batch is deferred to `finish`.
  running_ = std::async(std::launch::async | std::launch::deferred, run, batch_);
  batch_.clear();
}

void BackgroundCopier::finish() {
  batch_bytes_ = 0;
  run(std::exchange(batch_, {}));
  if (running_.valid()) running_.get();
}

void BackgroundCopier::run(const std::vector<Copy>& copies) {
  for (const auto& [from, to] : copies) std::ranges::copy(from, to);
}

}  // namespace shardwire

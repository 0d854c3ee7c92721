#include "storage/memory/segment_pool.hpp"

#include <algorithm>
#include <bit>
#include <mutex>
#include <vector>

namespace shardwire {

class SegmentPool::State {
 public:
  explicit State(std::size_t max_bytes) : max_bytes_(max_bytes) {
    free_.reserve(max_segments);  // So that `give` cannot throw.
  }

  std::shared_ptr<Segment> take(std::size_t size) {
    const std::scoped_lock lock(mutex_);
    // Search from the back: the most recently returned segment is the likeliest to be in the cache.
    const auto found =
        std::ranges::find(free_.rbegin(), free_.rend(), size,
                          [](const auto& segment) { return segment->bytes().size(); });
    if (found != free_.rend()) {
      std::shared_ptr<Segment> segment = std::move(*found);
      free_.erase(std::next(found).base());
      ++used_count_;
      used_bytes_ += size;
      free_bytes_ -= size;
      return segment;
    }
    if (used_bytes_ + size > max_bytes_ || used_count_ == max_segments) return nullptr;
    for (; used_bytes_ + free_bytes_ + size > max_bytes_ ||
           used_count_ + free_.size() == max_segments;
         free_.erase(free_.begin())) {
      free_bytes_ -= free_.front()->bytes().size();
    }
    std::shared_ptr<Segment> segment = Segment::create_if_cheap(size);
    if (!segment) return nullptr;
    ++used_count_;
    used_bytes_ += size;
    return segment;
  }

  void give(std::shared_ptr<Segment> segment) {
    const std::scoped_lock lock(mutex_);
    --used_count_;
    used_bytes_ -= segment->bytes().size();
    if (segment->is_unreusable()) return;
    free_bytes_ += segment->bytes().size();
    free_.push_back(std::move(segment));
  }

  static constexpr std::size_t smallest = std::size_t{64} << 10U;

 private:
  static constexpr std::size_t max_segments = 64;  // Each holds a descriptor.

  std::size_t max_bytes_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Segment>> free_;
  std::size_t used_count_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t free_bytes_ = 0;
};

SegmentPool::SegmentPool(std::size_t max_bytes) : state_(std::make_shared<State>(max_bytes)) {}

MutableBytes SegmentPool::take(std::size_t size) const {
  std::shared_ptr<Segment> segment = state_->take(std::bit_ceil(std::max(size, State::smallest)));
  if (!segment) return {};
  Resource* resource = segment.get();
  auto give_back = [state = state_, segment = std::move(segment)](Resource*) mutable {
    state->give(std::move(segment));
  };
  return MutableBytes(std::shared_ptr<Resource>(resource, std::move(give_back))).slice(0, size);
}

}  // namespace shardwire

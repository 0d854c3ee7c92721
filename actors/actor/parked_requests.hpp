#pragma once

#include "actors/actor/actor.hpp"

namespace shardwire {

/// Queues of requests that must be served in order but cannot be served yet. Unlike a
/// `HeldRequest`, a parked request is executed even if its deadline has passed.
class ParkedRequests {
 public:
  ParkedRequests(const Context& context, std::function<bool(const Request&)> must_wait,
                 std::function<void(const Request&)> serve)
      : context_(context), must_wait_(std::move(must_wait)), serve_(std::move(serve)) {}

  /// Whether requests wait in this queue, so that a new one must go behind them.
  bool has_queue(std::uint64_t key) const { return queues_.contains(key); }
  /// If this throws for lack of memory, the request is left as it was.
  void park(std::uint64_t key, Request& request) {
    try {
      queues_[key].push_back(std::move(request));
    } catch (const std::bad_alloc&) {
      std::erase_if(queues_, [](const auto& queue) { return queue.second.empty(); });
      throw;
    }
  }
  void clear() { queues_.clear(); }
  /// Call when `must_wait` may have become false for some request.
  void resume() {
    if (!queues_.empty()) context_.defer([this] { serve_one(); });
  }

 private:
  // Serves one request per message, so that a long backlog does not block the loop. The queues take
  // turns, because a busy one may never become empty.
  void serve_one() {
    const auto is_ready = [this](const auto& queue) { return !must_wait_(queue.second.front()); };
    auto it = std::find_if(queues_.upper_bound(last_served_), queues_.end(), is_ready);
    if (it == queues_.end()) it = std::ranges::find_if(queues_, is_ready);
    if (it == queues_.end()) return;
    last_served_ = it->first;
    const Request request = std::move(it->second.front());
    it->second.pop_front();
    if (it->second.empty()) queues_.erase(it);
    resume();
    serve_(request);
  }

  const Context& context_;
  std::function<bool(const Request&)> must_wait_;
  std::function<void(const Request&)> serve_;
  std::map<std::uint64_t, std::deque<Request>> queues_;
  std::uint64_t last_served_ = 0;
};

}  // namespace shardwire

#pragma once

#include <shardwire/broker_counters.hpp>

#include <deque>
#include <optional>

#include "storage/memory/segment_pool.hpp"
#include "transport/rdma/completion_queue.hpp"
#include "transport/rdma/shared_buffers.hpp"
#include "transport/segment_cache.hpp"

namespace shardwire::rdma {

/// Both ends of a link know these. A message takes one of the peer's receives, whatever its kind.
inline constexpr std::uint32_t link_credits = 32;
inline constexpr std::size_t small_send_bytes = 1024;  ///< Every receive has at least this room.

/// What a new link gets. A loop's first few links on a device have large buffers of their own.
/// The rest have small ones and use the `shared` ones, so that many links pin little memory.
struct LinkPlan {
  std::size_t ring_bytes;
  std::size_t stage_bytes;
  std::uint32_t send_depth;
  SharedBuffers* shared = nullptr;
  std::shared_ptr<void> large_slot{};  ///< Held for as long as a link counts among the first few.
};

/// One loop's share of a device: its protection domain, the memory registered there, and the
/// queues that its links share.
class Domain final : public Poller {
 public:
  static constexpr std::size_t least_ring_bytes = std::size_t{16} << 10U;

  /// Throws `Error`.
  Domain(AsioLoop& loop, ibv_context& device, BrokerCounters& counters);

  ibv_pd& protection() const { return *protection_; }
  const ibv_device_attr& limits() const { return limits_; }
  BrokerCounters& counters() const { return counters_; }

  LinkPlan plan_link();

  /// One that has room for `entries` more. Throws `Error`.
  CompletionQueue& completion_queue_for(std::uint32_t entries);

  bool poll() override;
  bool arm() override;

  /// Halves the size until the memory can be had, down to `least`. Then throws `Error`, which says
  /// what is needed and allowed.
  Buffer make_buffer(std::size_t wanted, std::size_t least, int access);

  /// Registers the view's segment when it first sees it. Null if the view is in none, or links'
  /// buffers may need the room. The caller then copies.
  const Registration* find(const Bytes& view);

  /// Lets go of the pages of segments that have ended.
  void sweep() {
    registered_.sweep([](auto, const auto&) {});
  }

  /// For replies that are to leave with no copy.
  const SegmentPool& pool() const { return pool_; }

 private:
  /// How large a link's own ring may be, to leave room for other links.
  std::size_t ring_bytes() const;
  SharedBuffers* find_shared_buffers();
  Buffer make_buffer(std::size_t size, int access);
  std::optional<Registration> register_pages(Segment& segment, int access);

  AsioLoop& loop_;
  BrokerCounters& counters_;
  Owned<ibv_pd> protection_;
  ibv_device_attr limits_{};
  std::size_t locked_limit_;
  std::size_t segment_budget_;
  SegmentPool pool_;
  SegmentCache<std::optional<Registration>> registered_;
  std::shared_ptr<void> large_slot_ = std::make_shared<bool>();  // Each large link holds a copy.
  std::optional<SharedBuffers> shared_;
  std::deque<CompletionQueue> completion_queues_;
};

}  // namespace shardwire::rdma

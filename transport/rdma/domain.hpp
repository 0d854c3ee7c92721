#pragma once

#include <shardwire/broker_counters.hpp>

#include <deque>
#include <optional>

#include "storage/memory/segment_pool.hpp"
#include "transport/rdma/completion_queue.hpp"
#include "transport/rdma/shared_buffers.hpp"
#include "transport/segment_cache.hpp"

namespace shardwire::rdma {

/// Both ends of a link must agree on these. Every message, send or write, uses one peer receive.
inline constexpr std::uint32_t link_credits = 32;
inline constexpr std::size_t small_send_bytes = 1024;  ///< Every receive has at least this room.

/// A new link's buffer sizes. A loop's first few links on a device get large buffers of their own.
/// The rest get small buffers and use the `shared` ones, so that many links pin little memory.
struct LinkPlan {
  std::size_t ring_bytes;
  std::size_t stage_bytes;
  std::uint32_t send_depth;
  SharedBuffers* shared = nullptr;
  std::shared_ptr<void> large_slot{};  ///< While held, the link counts as a large one.
};

/// One loop's resources on one device: the protection domain, the memory registered in it, and the
/// queues that the loop's links share.
class Domain final : public Poller {
 public:
  static constexpr std::size_t least_ring_bytes = std::size_t{16} << 10U;

  /// Throws `Error`.
  Domain(AsioLoop& loop, ibv_context& device, BrokerCounters& counters);

  ibv_pd& protection() const { return *protection_; }
  const ibv_device_attr& limits() const { return limits_; }
  BrokerCounters& counters() const { return counters_; }

  LinkPlan plan_link();

  /// Finds or creates a completion queue with room for `entries` more. Throws `Error`.
  CompletionQueue& completion_queue_for(std::uint32_t entries);

  bool poll() override;
  bool arm() override;

  /// Allocates and registers `wanted` bytes, halving the size on failure down to `least`. If that
  /// fails too, throws `Error`, which says how much locked memory is needed and allowed.
  Buffer make_buffer(std::size_t wanted, std::size_t least, int access);

  /// The registration of the view's segment, made on first use. Null if the view is small, is in no
  /// segment, or does not fit the locked-memory budget. The caller must then copy the bytes.
  const Registration* find(const Bytes& view);

  /// Deregisters the segments that have been destroyed.
  void sweep() {
    registered_.sweep([](auto, const auto&) {});
  }

  /// Segments in which to build replies, so that they are sent without a copy.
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

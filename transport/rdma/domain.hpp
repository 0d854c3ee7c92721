#pragma once

#include <shardwire/broker_counters.hpp>

#include <optional>

#include "storage/segment_pool.hpp"
#include "transport/rdma/verbs.hpp"
#include "transport/segment_cache.hpp"

namespace shardwire::rdma {

/// Memory that a device may use, counted against the process's locked-memory limit.
class Registration {
 public:
  explicit Registration(Owned<ibv_mr> region);
  Registration(Registration&&) noexcept = default;
  Registration& operator=(Registration&&) = delete;
  ~Registration();

  std::uint32_t local_key() const { return region_->lkey; }
  std::uint32_t remote_key() const { return region_->rkey; }

 private:
  Owned<ibv_mr> region_;
};

/// Registered memory that belongs to one link.
struct Buffer {
  MutableBytes bytes;
  Registration registration;
};

/// One loop's share of a device: its protection domain, and the memory registered there.
class Domain {
 public:
  static constexpr std::size_t least_ring_bytes = std::size_t{16} << 10U;

  /// Throws `Error`.
  Domain(ibv_context& device, BrokerCounters& counters);

  ibv_pd& protection() const { return *protection_; }
  const ibv_device_attr& limits() const { return limits_; }
  BrokerCounters& counters() const { return counters_; }

  /// How large a link's rings should be, to leave room for other links.
  std::size_t ring_bytes() const;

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
  Buffer make_buffer(std::size_t size, int access);
  std::optional<Registration> register_pages(Segment& segment, int access);

  BrokerCounters& counters_;
  Owned<ibv_pd> protection_;
  ibv_device_attr limits_{};
  std::size_t locked_limit_;
  std::size_t segment_budget_;
  SegmentPool pool_;
  SegmentCache<std::optional<Registration>> registered_;
};

}  // namespace shardwire::rdma

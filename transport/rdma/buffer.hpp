#pragma once

#include <shardwire/view.hpp>

#include <atomic>

#include "transport/rdma/verbs.hpp"

namespace shardwire::rdma {

/// A registered memory region. It counts against the process's locked-memory limit.
class Registration {
 public:
  explicit Registration(Owned<ibv_mr> region) : region_(std::move(region)) {
    registered_bytes += region_->length;
  }
  Registration(Registration&&) noexcept = default;
  Registration& operator=(Registration&&) = delete;
  ~Registration() {
    if (region_) registered_bytes -= region_->length;
  }

  /// The total size of all registrations in this process.
  static std::size_t total_bytes() { return registered_bytes; }

  std::uint32_t remote_key() const { return region_->rkey; }

  /// The scatter/gather entry for `bytes`, which must lie in this region.
  ibv_sge piece(std::span<const std::byte> bytes) const {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()),
            static_cast<std::uint32_t>(bytes.size()), region_->lkey};
  }

 private:
  static inline std::atomic<std::size_t> registered_bytes = 0;
  Owned<ibv_mr> region_;
};

/// Registered memory for a link's own buffers.
struct Buffer {
  MutableBytes bytes;
  Registration registration;
};

}  // namespace shardwire::rdma

#pragma once

#include <shardwire/view.hpp>

#include "transport/rdma/verbs.hpp"

namespace shardwire::rdma {

/// Memory that a device may use, counted against the process's locked-memory limit.
class Registration {
 public:
  explicit Registration(Owned<ibv_mr> region);
  Registration(Registration&&) noexcept = default;
  Registration& operator=(Registration&&) = delete;
  ~Registration();

  /// Of all registrations of this process's loops.
  static std::size_t total_bytes();

  std::uint32_t local_key() const { return region_->lkey; }
  std::uint32_t remote_key() const { return region_->rkey; }

  /// Describes some of its bytes for a work request.
  ibv_sge piece(std::span<const std::byte> bytes) const {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()),
            static_cast<std::uint32_t>(bytes.size()), local_key()};
  }

 private:
  Owned<ibv_mr> region_;
};

/// Registered memory for links' own use.
struct Buffer {
  MutableBytes bytes;
  Registration registration;
};

}  // namespace shardwire::rdma

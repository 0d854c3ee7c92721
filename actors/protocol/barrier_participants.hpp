#pragma once

#include <shardwire/barrier_options.hpp>
#include <shardwire/status.hpp>
#include <shardwire/wire.pb.h>

namespace shardwire {

/// Whom a barrier waits for.
struct BarrierParticipants {
  static constexpr std::uint32_t bit_of(Role role) { return 1U << static_cast<unsigned>(role); }

  std::uint32_t count = 0;  ///< 0 for all nodes of the roles.
  std::uint32_t roles = 0;

  bool includes(Role role) const { return (roles & bit_of(role)) != 0; }
  bool operator==(const BarrierParticipants&) const = default;
};

/// Such as "all servers and all workers".
std::string describe(const BarrierParticipants& participants);

/// What a node of that role sends to enter, if the arguments are right.
Result<wire::EnterBarrier> barrier_entry(Role role, std::string_view name,
                                         const BarrierOptions& options);

}  // namespace shardwire

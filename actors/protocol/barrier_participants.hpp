#pragma once

#include <shardwire/barrier_options.hpp>
#include <shardwire/status.hpp>
#include <shardwire/wire.pb.h>

namespace shardwire {

/// The nodes that a barrier waits for.
struct BarrierParticipants {
  static constexpr std::uint32_t bit_of(Role role) { return 1U << static_cast<unsigned>(role); }

  std::uint32_t count = 0;  ///< 0 for all nodes of the roles.
  std::uint32_t roles = 0;  ///< A bit for each role.

  bool includes(Role role) const { return (roles & bit_of(role)) != 0; }
  bool operator==(const BarrierParticipants&) const = default;
};

inline constexpr BarrierParticipants all_workers{0, BarrierParticipants::bit_of(Role::worker)};
inline constexpr BarrierParticipants all_servers_and_workers{
    0, BarrierParticipants::bit_of(Role::server) | all_workers.roles};

/// Such as "all servers and all workers".
std::string describe(const BarrierParticipants& participants);

/// Checks the arguments, and makes the message with which a node of `role` enters the barrier.
Result<wire::EnterBarrier> barrier_entry(Role role, std::string_view name,
                                         const BarrierOptions& options);

}  // namespace shardwire

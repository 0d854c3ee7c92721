#include "actors/protocol/barrier_participants.hpp"

#include <fmt/format.h>

#include <array>

#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

std::string describe(const BarrierParticipants& participants) {
  constexpr std::array names{"the scheduler", "all servers", "all workers"};
  std::vector<std::string_view> roles;
  for (std::size_t role = 0; role < names.size(); ++role) {
    if (participants.includes(static_cast<Role>(role))) roles.emplace_back(names.at(role));
  }
  std::string all = fmt::format("{}", fmt::join(roles, " and "));
  if (participants.count == 0) return all;
  const bool is_usual = participants.roles == all_workers.roles;
  return fmt::format("{} callers{}", participants.count, is_usual ? "" : " among " + all);
}

Result<wire::EnterBarrier> barrier_entry(Role role, std::string_view name,
                                         const BarrierOptions& options) {
  if (Status status = validate_name("barrier", name); !status.ok()) return status;
  if (options.count && *options.count < 1)
    return failure(Code::invalid_argument, "count is {}, but must be at least 1", *options.count);
  BarrierParticipants participants{0,
                                   options.roles.empty() ? BarrierParticipants::bit_of(role) : 0};
  for (const Role named : options.roles) {
    if (named > Role::worker) return Status(Code::invalid_argument, "there is no such role");
    participants.roles |= BarrierParticipants::bit_of(named);
  }
  if (!participants.includes(role))
    return failure(Code::invalid_argument, "the caller is not among {}", describe(participants));
  wire::EnterBarrier entry;
  entry.set_name(std::string(name));
  entry.set_count(options.count.value_or(0));
  entry.set_roles(participants.roles);
  return entry;
}

}  // namespace shardwire

// The collective algorithms. Each turns a call into one member's flows, and moves no data itself.
#pragma once

#include <shardwire/group.hpp>

#include "actors/collective/signature.hpp"
#include "storage/memory/recycler.hpp"

namespace shardwire {

/// A flow of one chunk and at most this many bytes is sent from a copy, and awaits no reply.
inline constexpr std::size_t max_posted_bytes = std::size_t{64} << 10U;

inline constexpr std::size_t max_chunk_bytes = std::size_t{512} << 10U;

/// One step of an algorithm. Chunk by chunk, it reduces `sources` in order, then stores the result
/// in `destination`, sends it to `targets`, or both. Between two members, a lane carries at most
/// one flow in each direction.
struct Flow {
  using GroupRanks = RecycledVector<std::uint32_t>;

  std::size_t count = 0;
  GroupRanks sources{};
  std::uint8_t in_lane = 0;
  const std::byte* own = nullptr;  ///< The local data, if this member is among `sources`.
  std::byte* destination = nullptr;
  GroupRanks targets{};
  std::uint8_t out_lane = 0;
  bool completes_reduction = false;
  bool comes_last = false;            ///< Starts only after the other flows have finished.
  bool sources_send_at_once = false;  ///< The sources wait for nobody before sending.
};

/// A call's validated arguments.
struct Collective {
  Signature signature;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::span<const std::size_t> send_counts{};
  std::span<const std::size_t> receive_counts{};
};

struct Schedule {
  RecycledVector<Flow> flows;
  std::size_t chunk_count = 0;  ///< Elements per chunk. The same on all members.
};

/// Plans one member's flows, which can all finish only if every member has made the same call.
Schedule make_schedule(const Collective& call, std::uint32_t group_rank, std::uint32_t size);

Group::Block block_of(std::size_t count, std::uint32_t group_rank, std::uint32_t size);

}  // namespace shardwire

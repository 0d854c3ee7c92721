// The algorithms. Each turns a call into one member's flows, and moves no data itself.
#pragma once

#include <shardwire/group.hpp>

#include "actors/collective/signature.hpp"
#include "storage/memory/recycler.hpp"

namespace shardwire {

/// A flow of one chunk and at most this many bytes is sent from a copy, and awaits no reply.
inline constexpr std::size_t max_posted_bytes = std::size_t{64} << 10U;

inline constexpr std::size_t max_chunk_bytes = std::size_t{512} << 10U;

/// Chunk by chunk, reduces its sources in order, and stores the result, sends it on, or both.
/// Between two members a lane carries at most one flow each way.
struct Flow {
  using GroupRanks = RecycledVector<std::uint32_t>;

  std::size_t count = 0;
  GroupRanks sources{};
  std::uint8_t in_lane = 0;
  const std::byte* own = nullptr;  ///< What the member's own place stands for among the sources.
  std::byte* destination = nullptr;
  GroupRanks targets{};
  std::uint8_t out_lane = 0;
  bool completes_reduction = false;
  bool comes_last = false;            ///< It waits until the other flows are through.
  bool sources_send_at_once = false;  ///< They send as soon as they are called.
};

/// A call's arguments, which have been checked.
struct Collective {
  Signature signature;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::span<const std::size_t> send_counts{};
  std::span<const std::size_t> receive_counts{};
};

struct Schedule {
  RecycledVector<Flow> flows;
  std::size_t chunk_count = 0;  ///< Elements. The same for all members.
};

/// No member's flows can all end unless every member has made the same call.
Schedule make_schedule(const Collective& call, std::uint32_t group_rank, std::uint32_t size);

Group::Block block_of(std::size_t count, std::uint32_t group_rank, std::uint32_t size);

}  // namespace shardwire

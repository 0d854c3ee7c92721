// The streams of the delivery layer. Each has its own order and its own credit.
#pragma once

#include <shardwire/status.hpp>
#include <shardwire/wire.pb.h>

namespace shardwire {

/// Which request or reply a frame carries.
using Body = wire::Header::BodyCase;

inline Status unknown_request() { return {Code::protocol_error, "it does not know this request"}; }

// 0 is for joining, leaving, the catalog, steps, saves and loads.
inline constexpr std::uint64_t barrier_stream = 1;
/// Between the scheduler's worker registry and the workers that listen for other workers.
inline constexpr std::uint64_t registry_stream = 2;
/// The small pieces of all collectives, which are sent as posts.
inline constexpr std::uint64_t post_stream = 3;
/// Tells the callers of workers' services that a worker has died.
inline constexpr std::uint64_t host_news_stream = 4;
inline constexpr std::uint64_t metrics_stream = 5;
inline constexpr std::uint64_t event_stream = 6;
// 7 is `delivery_stream`.
/// Between a worker and shard 0: the user's state, during a save or a load.
inline constexpr std::uint64_t state_stream = 8;
/// The scheduler's pings in a job with replicas, and the servers' reports about copies.
inline constexpr std::uint64_t replication_stream = 9;
inline constexpr std::uint64_t mirror_stream = 10;  ///< From a mirror to the scheduler.
/// A table's id is its stream.
inline constexpr std::uint64_t first_table_stream = 16;
/// The stream of a link in a chain of copies is this bit plus the link's term.
inline constexpr std::uint64_t first_record_stream = std::uint64_t{1} << 60U;
/// A move's stream is this bit plus the move's id.
inline constexpr std::uint64_t first_move_stream = std::uint64_t{1} << 61U;
/// A service's stream is this bit plus 62 bits of the hash of its name.
inline constexpr std::uint64_t first_service_stream = std::uint64_t{1} << 62U;

/// The stream for the large pieces of one sequence of collectives.
inline std::uint64_t stream_of_sequence(std::uint64_t sequence) {
  return sequence | (std::uint64_t{1} << 63U);
}

}  // namespace shardwire

// The streams of the delivery layer. Each has its own order and its own credit.
#pragma once

#include <shardwire/wire.pb.h>

#include <cstdint>

namespace shardwire {

/// Which request or reply a frame carries.
using Body = wire::Header::BodyCase;

/// Joining, leaving and the catalog.
inline constexpr std::uint64_t control_stream = 0;
inline constexpr std::uint64_t barrier_stream = 1;
inline constexpr std::uint64_t directory_stream = 2;
/// The small pieces of all collectives, which are never held back.
inline constexpr std::uint64_t post_stream = 3;
/// Deaths of workers that have services.
inline constexpr std::uint64_t host_news_stream = 4;
inline constexpr std::uint64_t survey_stream = 5;
inline constexpr std::uint64_t event_stream = 6;
// 7 is `delivery_stream`.
/// A table's id is its stream.
inline constexpr std::uint64_t first_table_stream = 16;

/// A service has this bit, and 62 of the hash of its name.
inline constexpr std::uint64_t first_service_stream = std::uint64_t{1} << 62U;

/// For the large pieces of a line of collectives.
inline std::uint64_t stream_of_line(std::uint64_t line) { return line | (std::uint64_t{1} << 63U); }

}  // namespace shardwire

// How services' calls and answers lie in frames. Their first part is for keys alone, because the
// delivery layer keeps the others for a reply that must be sent again.
#pragma once

#include <shardwire/broker/frame.hpp>
#include <shardwire/service.hpp>

namespace shardwire {

inline constexpr std::size_t max_message_bytes = std::size_t{1} << 20U;

std::uint64_t stream_of_service(std::string_view name);

/// Whether the ends fit the bytes, and are none or one for each key.
Status check_values(const Values& values, std::size_t keys);
/// Whether one frame can hold them.
Status check_size(const std::string& message, const Values& values);

/// Borrowed memory is copied, since it could not be taken back from a handler.
void attach(const Values& values, Frame& frame);
Values values_of(const Frame& frame);

}  // namespace shardwire

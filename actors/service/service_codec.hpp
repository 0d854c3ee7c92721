// The frame layout of service requests and replies. Part 0 holds only keys, because the delivery
// layer keeps just the other parts of a reply for resending.
#pragma once

#include <shardwire/broker/frame.hpp>
#include <shardwire/service.hpp>

namespace shardwire {

inline constexpr std::size_t max_message_bytes = std::size_t{1} << 20U;

std::uint64_t stream_of_service(std::string_view name);

/// Checks that `values` is empty or has one value per key, with ends that match its bytes.
Status check_values(const Values& values, std::size_t keys);
/// Checks that the message and the values fit in one frame.
Status check_size(const std::string& message, const Values& values);

/// Adds `values` to `frame`. Copies borrowed memory, which could not be taken back from a handler.
void attach(const Values& values, Frame& frame);
Values values_of(const Frame& frame);

}  // namespace shardwire

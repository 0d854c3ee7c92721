// Encodes job-wide events, which the scheduler sends to the other nodes.
#pragma once

#include <shardwire/events.hpp>
#include <shardwire/wire.pb.h>

#include <optional>

namespace shardwire {

wire::Event to_wire(const Event& event);
/// Returns nothing for an unknown or node-local kind of event.
std::optional<Event> from_wire(const wire::Event& message);

}  // namespace shardwire

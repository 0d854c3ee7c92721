// Carrying the job's events from the scheduler to other nodes.
#pragma once

#include <shardwire/events.hpp>
#include <shardwire/wire.pb.h>

#include <optional>

namespace shardwire {

wire::Event to_wire(const Event& event);
/// Nothing for a kind that does not travel.
std::optional<Event> from_wire(const wire::Event& message);

}  // namespace shardwire

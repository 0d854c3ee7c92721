// Cancelling a request that the scheduler holds: a barrier entry, a step, a save or a load.
//
// Version 1 of the protocol has a different message for each. Only this file and the scheduler's
// dispatch know them.
#pragma once

#include <shardwire/status.hpp>

#include <optional>

#include "actors/protocol/streams.hpp"

namespace shardwire {

/// The request that cancels `request`, if one is needed.
std::optional<wire::Header> cancellation_of(const wire::Header& request, const Status& cause,
                                            bool was_sent);

/// The same for a request and for its cancellation, and different for its sender's other requests.
using CancellationKey = std::pair<Body, std::uint64_t>;
CancellationKey cancellation_key(const wire::Header& header);
Status cancellation_cause(const wire::Header& cancellation);

}  // namespace shardwire

// How users' threads block.
#pragma once

#include <shardwire/broker/loop.hpp>
#include <shardwire/status.hpp>

namespace shardwire {

/// As `Loop::run_until`. Gives `ok`, `timed_out`, or `cancelled` if an `InterruptCheck` fires.
Code wait_until(Loop& loop, const Condition& done, Time deadline);

inline Status interrupted() { return {Code::cancelled, "the wait was interrupted"}; }

}  // namespace shardwire

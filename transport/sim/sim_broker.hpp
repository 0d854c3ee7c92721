#pragma once

#include "transport/sim/simulation.hpp"

namespace shardwire {

/// Links that behave like TCP: frames are encoded, read from the sender's memory bit by bit, and
/// arrive in pieces of random size after random delays.
std::unique_ptr<Broker> make_sim_broker(Loop& loop, Simulation& simulation);

}  // namespace shardwire

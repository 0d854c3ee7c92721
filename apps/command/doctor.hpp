#pragma once

namespace shardwire::command {

/// Prints which brokers work on this host, what to change for those that don't, and what else
/// bears on speed. Returns 1 if the transport that the settings ask for does not work, else 0.
int doctor();

}  // namespace shardwire::command

// The baselines: the same pulls and updates with no framework. The table has a fixed size,
// validates nothing, and does not merge repeated keys.
#pragma once

#include "workload.hpp"

namespace shardwire::bench {

std::unique_ptr<Contender> make_bare_in_process(TableShape shape);

/// Serves the table from a child process, over one blocking loopback socket.
std::unique_ptr<Contender> make_bare_tcp(TableShape shape);
/// Serves the table from a child process. Both ends spin, and batches stay in shared memory.
std::unique_ptr<Contender> make_bare_shm(TableShape shape);

}  // namespace shardwire::bench

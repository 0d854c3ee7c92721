// The baselines: the same job with no framework at all. The table has a fixed size, checks
// nothing, and does not merge repeated keys.
#pragma once

#include "contender.hpp"

namespace shardwire::bench {

std::unique_ptr<Contender> make_bare_in_process(TableShape shape);

/// The table in a child process, behind one blocking loopback socket.
std::unique_ptr<Contender> make_bare_tcp(TableShape shape);
/// Both ends spin, and the rows stay in the memory that they share.
std::unique_ptr<Contender> make_bare_shm(TableShape shape);

}  // namespace shardwire::bench

// Starting schedulers and servers on any platform. These throw `Error`.
#pragma once

#include <shardwire/broker/address.hpp>
#include <shardwire/node.hpp>

#include "actors/config/launch.hpp"
#include "actors/runtime/real_platform.hpp"
#include "actors/runtime/runtime.hpp"

namespace shardwire {

Node start_scheduler(Platform platform, const Settings& settings);
Node start_server(Platform platform, const Settings& settings);

/// The scheduler or the server that `launch.role` names.
Node start_in_role(Platform platform, const Launch& launch);

/// Makes the loop's brokers log an error when the process runs out of file descriptors.
void log_descriptor_shortages(Loop& loop, const Log& log);

/// Waits until the node has ended. Returns what `wait_until` does.
Code await_end(const Node& node, Time deadline);

/// What it takes to speak to a server's scheduler on its behalf.
struct ServerIdentity {
  Platform platform;
  Settings settings;
  int rank;
};
/// Fails unless the node is a server that has joined its job, and still runs.
ServerIdentity identity_of(const Node& node);

/// Starts a job for one worker, whose links stay inside the runtime. Its scheduler and its first
/// shard run on the worker's loop. Returns the scheduler's address.
Address embed_job(Runtime& runtime, Loop& worker_loop);

}  // namespace shardwire

#pragma once

#include <string>
#include <vector>

namespace shardwire::command {

/// Runs a job on this host: the scheduler here, and servers and workers as child processes, which
/// take their settings from the environment. Returns the exit status of the first to fail, or 0.
/// Throws if the job cannot be started.
int launch(int servers, int workers, const std::vector<std::string>& program,
           const std::string& server_program);

/// A secret for one job.
std::string make_token();

}  // namespace shardwire::command

#include <shardwire/worker.hpp>

#include "actors/node.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

/// ps-lite's scripts start one program in every role.
Status serve_in_place_of_working(const Platform& platform, const Launch& launch) {
  const bool is_server = launch.role == Role::server;
  const Node node = is_server ? start_server(platform, launch.settings)
                              : start_scheduler(platform, launch.scheduler_settings);
  if (Status outcome = node.wait(); !outcome.ok()) return outcome;
  return failure(Code::closed, "DMLC_ROLE made this process {}, and its job has ended well",
                 is_server ? "a server" : "the scheduler");
}

}  // namespace

Result<Worker> join(const Settings& settings, const Extensions& extensions) try {
  const Platform platform = real_platform(settings, extensions);
  const Launch launch = find_launch(settings);
  if (launch.role != Role::worker) return serve_in_place_of_working(platform, launch);

  std::vector<Node> hosted;
  if (launch.hosts_scheduler)
    hosted.push_back(start_scheduler(platform, launch.scheduler_settings));
  if (launch.hosts_server) hosted.push_back(start_server(platform, launch.settings));
  std::shared_ptr<Session> session = Session::start(platform, launch.settings, launch);
  session->host(std::move(hosted));
  if (Status status = session->finish_joining(); !status.ok()) return status;
  return Worker(std::move(session));
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire

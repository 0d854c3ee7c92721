#include <shardwire/worker.hpp>

#include "actors/node.hpp"
#include "actors/settings.hpp"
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

/// Variables are passed over, since a process may have inherited them from another job.
void refuse_company_when_alone(const Settings& given) {
  if (given.workers.value_or(0) <= 1 && given.rank.value_or(0) == 0) return;
  if (!resolve(given).value().scheduler->empty()) return;
  fail(Code::invalid_argument,
       "with no scheduler or launcher, the job has one worker, of rank 0. For more, start the "
       "program with `shardwire run --workers N`");
}

}  // namespace

Result<Worker> join(const Settings& settings, const Extensions& extensions) try {
  const Platform platform = real_platform(settings, extensions);
  const Launch launch = find_launch(settings);
  if (launch.role != Role::worker) return serve_in_place_of_working(platform, launch);
  refuse_company_when_alone(launch.settings);

  std::vector<Node> hosted;
  if (launch.hosts_scheduler)
    hosted.push_back(start_scheduler(platform, launch.scheduler_settings));
  if (launch.hosts_server) hosted.push_back(start_server(platform, launch.settings));
  std::shared_ptr<Session> session = Session::start(platform, launch.settings, launch);
  if (launch.hosts_scheduler && !launch.hosts_server && *session->settings().servers != 0) {
    session->log().warn(
        "`servers` is set, so no worker hosts one. Waiting for {} of `shardwire server --scheduler "
        "{}`",
        *session->settings().servers, *launch.settings.scheduler);
  }
  session->host(std::move(hosted));
  if (Status status = session->finish_joining(); !status.ok()) return status;
  return Worker(std::move(session));
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire

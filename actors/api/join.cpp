#include <shardwire/worker.hpp>

#include "actors/config/settings.hpp"
#include "actors/config/user_token.hpp"
#include "actors/node/node.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

/// ps-lite's scripts start one program in every role.
Status run_ps_lite_role(const Platform& platform, const Launch& launch) {
  const Node node = start_in_role(platform, launch);
  if (Status outcome = node.wait(); !outcome.ok()) return outcome;
  return failure(Code::closed, "DMLC_ROLE made this process {}, and its job has ended well",
                 launch.role == Role::server ? "a server" : "the scheduler");
}

/// Ignores environment variables, which the process may have inherited from another job.
void check_embedded_job_size(const Settings& given) {
  if (given.workers.value_or(0) <= 1 && given.rank.value_or(0) == 0) return;
  if (!resolve(given).value().scheduler->empty()) return;
  fail(Code::invalid_argument,
       "with no scheduler or launcher, the job has one worker, of rank 0. For more, start the "
       "program with `shardwire run --workers N`");
}

/// Warns because a script that saves `if worker.rank == 0` might otherwise silently never save.
void warn_of_other_rank(const Session& session, const Launch& launch) {
  const wire::Roster& roster = session.roster();
  if (launch.size <= 1 || session.settings().rank || roster.rank() == launch.rank) return;
  session.log().warn(
      "the launcher's rank {0} is worker {1}, because {2} gives ranks in order of arrival, so none "
      "of the launcher's processes may be worker 0. Use the launcher's rank, such as RANK, in "
      "place of the worker's, or {3}",
      launch.rank, roster.rank(),
      roster.workers() == 0 ? "a standing cluster" : "a job of another size",
      roster.workers() == 0
          ? "join as a team with SHARDWIRE_TEAM"
          : fmt::format("give them a scheduler of their own with `--workers {}`", launch.size));
}

Result<Worker> join_as_worker(const Platform& platform, const Launch& launch) {
  std::vector<Node> hosted;
  if (launch.hosts_scheduler)
    hosted.push_back(start_scheduler(platform, launch.scheduler_settings));
  if (launch.hosts_server) hosted.push_back(start_server(platform, launch.settings));
  std::shared_ptr<Session> session = Session::start(platform, launch.settings, launch);
  log_descriptor_shortages(session->loop(), session->log());
  if (!launch.warning.empty()) session->log().warn("{}", launch.warning);
  if (launch.hosts_scheduler && !launch.hosts_server && *session->settings().servers != 0) {
    session->log().warn(
        "`servers` is set, so no worker hosts a server. Waiting for {} of `shardwire server "
        "--scheduler {}`",
        *session->settings().servers, *launch.settings.scheduler);
  }
  if (launch.hosts_scheduler && launch.hosts_server && *session->settings().replicas > 1) {
    session->log().warn(
        "replicas do not help here: the ranks host the servers, and their launcher ends them all "
        "if one dies. Set `servers`, and start those with `shardwire server`");
  }
  session->host(std::move(hosted));
  if (Status status = session->finish_joining(); !status.ok()) return status;
  warn_of_other_rank(*session, launch);
  return Worker(std::move(session));
}

}  // namespace

Result<Worker> join(const Settings& settings, const Extensions& extensions) try {
  const Platform platform = real_platform(settings, extensions);
  Launch launch = find_launch(settings);
  if (launch.role != Role::worker) return run_ps_lite_role(platform, launch);
  check_embedded_job_size(launch.settings);

  Result<Worker> worker = join_as_worker(platform, launch);
  if (worker.ok()) return worker;
  launch.settings.token = fallback_token(resolve(launch.settings).value(), worker.status());
  if (!launch.settings.token) return worker;
  return join_as_worker(platform, launch);
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire

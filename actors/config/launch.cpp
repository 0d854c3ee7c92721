#include "actors/config/launch.hpp"

#include <shardwire/broker/address.hpp>

#include "actors/config/ancestors.hpp"
#include "actors/config/launchers.hpp"
#include "actors/config/settings.hpp"
#include "actors/config/this_host.hpp"
#include "actors/config/user_token.hpp"
#include "actors/config/variables.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {
namespace {

void default_to(auto& field, const char* variable, const auto& value) {
  if (!field && !is_set(variable)) field = value;
}

std::string in_brackets_if_v6(const std::string& host) {
  return host.find(':') == std::string::npos || host.starts_with('[') ? host : "[" + host + "]";
}

Address address_of(const std::string& host, int port) {
  return parse_address(fmt::format("{}:{}", in_brackets_if_v6(host), port)).value();
}

/// The host to bind so that remote nodes, which connect to `scheduler`, can reach this node.
std::string host_for_others(const Settings& settings, const Address& scheduler) {
  const std::string given = settings.listen.value_or(env_text("SHARDWIRE_LISTEN"));
  return given.empty() ? wildcard_for(scheduler.host) : parse_address(given).value().host;
}

/// Points the nodes at `scheduler`, and makes them and the scheduler listen on the host `bound`.
void set_rendezvous(Launch& launch, const Address& scheduler, const std::string& bound) {
  launch.scheduler_settings = launch.settings;
  launch.scheduler_settings.listen = to_string(Address{"tcp", bound, scheduler.port});
  default_to(launch.settings.scheduler, "SHARDWIRE_SCHEDULER", to_string(scheduler));
  default_to(launch.settings.listen, "SHARDWIRE_LISTEN", to_string(Address{"tcp", bound, 0}));
}

bool may_listen_beyond_loopback(const Settings& all) {
  return !all.token->empty() || *all.insecure;
}

/// Gives a loopback job that has no token the per-user token, so that other users cannot join it.
void default_to_user_token(Launch& launch) {
  const Settings all = resolve(launch.settings).value();
  if (may_listen_beyond_loopback(all)) return;
  // Remote scrapers need a token that the user knows. Let the metrics endpoint ask for one.
  if (!all.metrics->empty() && !parse_address(*all.metrics).value().is_loopback()) return;
  if (const Result<std::string> token = user_token(); token.ok()) {
    launch.settings.token = token.value();
  } else {
    launch.warning = fmt::format(
        "any user of this host can join the job, which has no token ({}); set SHARDWIRE_TOKEN",
        token.status().message());
  }
}

bool names_scheduler(const Settings& settings) {
  return settings.scheduler || is_set("SHARDWIRE_SCHEDULER");
}

bool is_under_ps_lite(const Settings& given) {
  return is_set("DMLC_ROLE") && !names_scheduler(given);
}

void follow_ps_lite(Launch& launch) {
  const std::string role = env_text("DMLC_ROLE");
  if (role != "worker" && role != "server" && role != "scheduler")
    fail(Code::invalid_argument, "DMLC_ROLE is {:?}, but must be worker, server or scheduler",
         role);
  if (role != "worker") launch.role = role == "server" ? Role::server : Role::scheduler;
  if (!is_set("DMLC_PS_ROOT_URI")) fail(Code::invalid_argument, "DMLC_ROLE needs DMLC_PS_ROOT_URI");
  Settings& settings = launch.settings;
  if (launch.role == Role::scheduler) {
    default_to(settings.workers, "SHARDWIRE_WORKERS",
               env_number("DMLC_NUM_WORKER", 1, max_workers));
    default_to(settings.servers, "SHARDWIRE_SERVERS",
               env_number("DMLC_NUM_SERVER", 0, max_partitions));
  }
  std::string own = env_text("DMLC_NODE_HOST");
  if (own.empty() && is_set("DMLC_INTERFACE")) {
    own = address_of_interface(env_text("DMLC_INTERFACE"));
    if (own.empty()) {
      fail(Code::invalid_argument, "DMLC_INTERFACE is {:?}, but no such interface has an address",
           env_text("DMLC_INTERFACE"));
    }
  }
  if (!own.empty() && !Address{"tcp", own}.is_loopback()) {
    default_to(settings.advertise, "SHARDWIRE_ADVERTISE", in_brackets_if_v6(own));
    default_to(settings.listen, "SHARDWIRE_LISTEN",
               to_string(Address{"tcp", wildcard_for(own), 0}));
  }
  const Address scheduler =
      address_of(env_text("DMLC_PS_ROOT_URI"), env_number("DMLC_PS_ROOT_PORT", 1, UINT16_MAX));
  // The scheduler may have no token, so the other roles try this one only after being refused.
  if (scheduler.is_loopback() && launch.role == Role::scheduler) default_to_user_token(launch);
  set_rendezvous(launch, scheduler,
                 scheduler.is_loopback() ? scheduler.host : host_for_others(settings, scheduler));
}

// Stays below Linux's ephemeral port range and below torchrun's usual ports.
int port_for(const LaunchedRank& own) {
  const std::string job = job_id(own);
  return 20'000 + static_cast<int>(XXH3_64bits(job.data(), job.size()) % 9000);
}

void rendezvous_at_rank_zero(const LaunchedRank& own, Launch& launch) {
  const Settings all = resolve(launch.settings).value();
  const bool is_open = may_listen_beyond_loopback(all);
  const bool may_have_remote_servers = !launch.hosts_server && *all.servers != 0 && is_open;
  const Address scheduler = address_of(
      own.job_has_one_host && !may_have_remote_servers ? "127.0.0.1" : host_of_rank_zero(own),
      *all.port != 0 ? *all.port : port_for(own));
  // The launcher's host names are on the TCP network. An RDMA listener advertises its own address.
  const auto advertise_as = [&](const std::string& host) {
    if (*all.transport == "rdma") return;
    default_to(launch.settings.advertise, "SHARDWIRE_ADVERTISE", in_brackets_if_v6(host));
  };
  const std::string bound = host_for_others(launch.settings, scheduler);
  if (!scheduler.is_loopback()) {
    // On rank 0's host, the host name may resolve to loopback, which other hosts cannot use.
    if (own.is_on_host_of_rank_zero) advertise_as(scheduler.host);
    return set_rendezvous(launch, scheduler, bound);
  }
  // Kubeflow gives rank 0 "localhost" as the master address, and other ranks the real host name.
  if (is_open && !own.job_has_one_host && Address{"tcp", bound}.is_wildcard()) {
    if (const std::string outward = outward_address(); !outward.empty()) {
      advertise_as(outward);
      return set_rendezvous(launch, scheduler, bound);
    }
  }
  if (own.is_on_host_of_rank_zero) advertise_as(scheduler.host);
  default_to_user_token(launch);
  set_rendezvous(launch, scheduler, scheduler.host);
}

void follow(const LaunchedRank& own, Launch& launch) {
  launch.size = own.size;
  launch.rank = own.rank;
  launch.attempt = job_id(own);
  Settings& settings = launch.settings;
  if (names_scheduler(settings)) return;
  refuse_late_start(own);
  launch.hosts_server = !settings.servers && !is_set("SHARDWIRE_SERVERS");
  if (own.size == 1 && launch.hosts_server) {  // An embedded job does the same, faster.
    launch.hosts_server = false;
    return;
  }
  launch.hosts_scheduler = own.rank == 0;
  settings.rank = own.rank;
  settings.workers = own.size;
  if (launch.hosts_server) settings.servers = own.size;
  rendezvous_at_rank_zero(own, launch);
}

}  // namespace

Launch launch_as(Role role, const Settings& given) {
  const bool is_server = role == Role::server;
  if (!is_under_ps_lite(given) || env_text("DMLC_ROLE") != (is_server ? "server" : "scheduler"))
    return {.role = role, .settings = given, .scheduler_settings = given};
  Launch launch = find_launch(given);
  if (given.listen) launch.scheduler_settings = given;
  return launch;
}

Launch find_launch(const Settings& given) {
  Launch launch{.settings = given};
  if (given.scheduler == "") return launch;
  if (is_under_ps_lite(given)) {
    follow_ps_lite(launch);
    return launch;
  }
  const std::optional<LaunchedRank> own = find_launched_rank();
  if (own) follow(*own, launch);
  // A one-task Slurm step, such as `srun --pty bash`, may have started another launcher.
  if (!names_scheduler(launch.settings) && (!own || own->launcher == Launcher::slurm)) {
    refuse_unreadable_launcher();
    note_joining_alone();
  }
  if (const Settings all = resolve(launch.settings).value();
      !own && !all.team->empty() && *all.workers == 0)
    refuse_unreadable_launcher();  // Each process would be a team of one, and replace the others.
  return launch;
}

}  // namespace shardwire

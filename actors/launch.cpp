#include "actors/launch.hpp"

#include <shardwire/broker/address.hpp>

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <array>
#include <charconv>
#include <cstdlib>

#include "actors/settings.hpp"
#include "proto/failure.hpp"
#include "storage/partitioner.hpp"

namespace shardwire {
namespace {

/// The names of a launcher's variables.
struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;  // Equals the rank on rank 0's host.
  const char* local_size;
  std::array<const char*, 2> job;  // The same for all its processes, and not for another job's.
};

// The innermost first: srun may have started torchrun or mpirun.
constexpr std::array launchers{
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", {"MASTER_PORT", ""}},
    Launcher{"OMPI_COMM_WORLD_RANK",
             "OMPI_COMM_WORLD_SIZE",
             "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE",
             {"PMIX_NAMESPACE", ""}},
    Launcher{"SLURM_PROCID",
             "SLURM_STEP_NUM_TASKS",
             "SLURM_LOCALID",
             "SLURM_STEP_TASKS_PER_NODE",
             {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

std::string text_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? "" : text;
}

bool is_set(const char* variable) { return !text_in(variable).empty(); }

int number_in(const char* variable, int least, int most) {
  const std::string text = text_in(variable);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != 0 || number < least || number > most)
    fail(Code::invalid_argument, "{} is {:?}, but must be a number from {} to {}", variable, text,
         least, most);
  return number;
}

void default_to(auto& field, const char* variable, const auto& value) {
  if (!field && !is_set(variable)) field = value;
}

std::string in_brackets_if_v6(const std::string& host) {
  return host.find(':') == std::string::npos || host.starts_with('[') ? host : "[" + host + "]";
}

/// Has the nodes find the scheduler, and listen where the others can reach them.
void meet_at(Launch& launch, const std::string& host, int port) {
  const Address scheduler =
      parse_address(fmt::format("{}:{}", in_brackets_if_v6(host), port)).value();
  std::string bound = host.find(':') == std::string::npos ? "0.0.0.0" : "::";
  const std::string given = launch.settings.listen.value_or(text_in("SHARDWIRE_LISTEN"));
  if (!given.empty()) bound = parse_address(given).value().host;
  if (scheduler.is_loopback()) bound = scheduler.host;
  launch.scheduler_settings = launch.settings;
  launch.scheduler_settings.listen = to_string(Address{"tcp", bound, scheduler.port});
  default_to(launch.settings.scheduler, "SHARDWIRE_SCHEDULER", to_string(scheduler));
  default_to(launch.settings.listen, "SHARDWIRE_LISTEN", to_string(Address{"tcp", bound, 0}));
}

std::string address_of_interface(const std::string& name) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw Error(system_failure("cannot list the network interfaces"));
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> all(first, freeifaddrs);
  for (const ifaddrs* it = first; it != nullptr; it = it->ifa_next) {
    if (it->ifa_name != name || it->ifa_addr == nullptr || it->ifa_addr->sa_family != AF_INET)
      continue;
    std::array<char, INET_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(it->ifa_addr)->sin_addr,
                     text.data(), text.size());
  }
  fail(Code::invalid_argument, "DMLC_INTERFACE is {:?}, but no such interface has an IPv4 address",
       name);
}

bool is_under_ps_lite(const Settings& given) {
  return is_set("DMLC_ROLE") && !given.scheduler && !is_set("SHARDWIRE_SCHEDULER");
}

void follow_ps_lite(Launch& launch) {
  const std::string role = text_in("DMLC_ROLE");
  if (role != "worker" && role != "server" && role != "scheduler")
    fail(Code::invalid_argument, "DMLC_ROLE is {:?}, but must be worker, server or scheduler",
         role);
  if (role != "worker") launch.role = role == "server" ? Role::server : Role::scheduler;
  if (!is_set("DMLC_PS_ROOT_URI")) fail(Code::invalid_argument, "DMLC_ROLE needs DMLC_PS_ROOT_URI");
  Settings& settings = launch.settings;
  if (launch.role == Role::scheduler) {
    default_to(settings.workers, "SHARDWIRE_WORKERS", number_in("DMLC_NUM_WORKER", 1, max_workers));
    default_to(settings.servers, "SHARDWIRE_SERVERS",
               number_in("DMLC_NUM_SERVER", 0, max_partitions));
  }
  std::string own = text_in("DMLC_NODE_HOST");
  if (own.empty() && is_set("DMLC_INTERFACE"))
    own = address_of_interface(text_in("DMLC_INTERFACE"));
  if (!own.empty() && !Address{"tcp", own}.is_loopback()) {
    default_to(settings.advertise, "SHARDWIRE_ADVERTISE", in_brackets_if_v6(own));
    default_to(settings.listen, "SHARDWIRE_LISTEN",
               own.find(':') == std::string::npos ? "0.0.0.0:0" : "[::]:0");
  }
  meet_at(launch, text_in("DMLC_PS_ROOT_URI"), number_in("DMLC_PS_ROOT_PORT", 1, UINT16_MAX));
}

std::string host_of_rank_zero(const Launcher& launcher) {
  if (is_set("MASTER_ADDR")) return text_in("MASTER_ADDR");
  if (&launcher == &launchers.back()) return first_host_of(text_in("SLURM_STEP_NODELIST"));
  // Such as "1234.0;tcp://10.0.0.1,10.1.0.1:5000". It is mpirun's, whose host usually has rank 0.
  const std::string uri = text_in("OMPI_MCA_orte_hnp_uri");
  const std::size_t scheme = uri.find("tcp://");
  if (scheme == std::string::npos)
    fail(Code::invalid_argument, "set MASTER_ADDR to the host of rank 0");
  const std::size_t first = scheme + std::string_view("tcp://").size();
  return uri.substr(first, uri.find_first_of(",:", first) - first);
}

// Below the ports that Linux hands out by itself, and below torchrun's usual ones.
int port_for(const Launcher& launcher) {
  const std::string job = text_in(launcher.job[0]) + " " + text_in(launcher.job[1]);
  return 20'000 + static_cast<int>(XXH3_64bits(job.data(), job.size()) % 9000);
}

void follow(const Launcher& launcher, Launch& launch) {
  const int size = number_in(launcher.size, 1, max_workers);
  const int rank = number_in(launcher.rank, 0, size - 1);
  launch.size = size;
  launch.rank = rank;
  Settings& settings = launch.settings;
  if (settings.scheduler || is_set("SHARDWIRE_SCHEDULER")) return;
  launch.hosts_server = !settings.servers && !is_set("SHARDWIRE_SERVERS");
  if (size == 1 && launch.hosts_server) {  // A job inside the process does the same, faster.
    launch.hosts_server = false;
    return;
  }
  launch.hosts_scheduler = rank == 0;
  settings.rank = rank;
  settings.workers = size;
  if (launch.hosts_server) settings.servers = size;

  const Settings all = resolve(settings).value();
  const bool may_have_far_servers =
      !launch.hosts_server && *all.servers != 0 && (!all.token->empty() || *all.insecure);
  const bool is_on_one_host = text_in(launcher.local_size) == text_in(launcher.size);
  const std::string host =
      is_on_one_host && !may_have_far_servers ? "127.0.0.1" : host_of_rank_zero(launcher);
  // That host's own name may mean loopback there, which would be no use to the others.
  if (text_in(launcher.local_rank) == text_in(launcher.rank) || rank == 0)
    default_to(settings.advertise, "SHARDWIRE_ADVERTISE", in_brackets_if_v6(host));
  meet_at(launch, host, *all.port != 0 ? *all.port : port_for(launcher));
}

}  // namespace

std::string first_host_of(std::string_view list) {
  std::string host;
  for (std::size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

Settings settings_for(Role role, const Settings& given) {
  const bool is_server = role == Role::server;
  if (!is_under_ps_lite(given) || text_in("DMLC_ROLE") != (is_server ? "server" : "scheduler"))
    return given;
  const Launch launch = find_launch(given);
  if (is_server) return launch.settings;
  return given.listen ? given : launch.scheduler_settings;
}

Launch find_launch(const Settings& given) {
  Launch launch{.settings = given};
  if (given.scheduler == "") return launch;
  if (is_under_ps_lite(given)) {
    follow_ps_lite(launch);
    return launch;
  }
  for (const Launcher& launcher : launchers) {
    if (!is_set(launcher.rank) || !is_set(launcher.size)) continue;
    follow(launcher, launch);
    break;
  }
  return launch;
}

}  // namespace shardwire

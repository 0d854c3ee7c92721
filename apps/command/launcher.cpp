#include <shardwire/shardwire.hpp>

#include <fmt/format.h>
#include <netinet/in.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <system_error>

#include "commands.hpp"
#include "launched_scheduler.hpp"

namespace shardwire::command {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using detail::Attendance;
using Exit = ProcessGroup::Exit;

// A failed job must have exited within 5 s, so the sum of these two must stay below that.
constexpr auto time_to_find_cause = 1500ms;
constexpr auto time_to_stop = 2500ms;

/// Reserves a port until this process exits. The socket is bound but never listens, so the kernel
/// does not assign its port to anyone else. PyTorch can still listen on the port, because it binds
/// it explicitly with SO_REUSEADDR.
int reserve_master_port() {
  const int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  sockaddr_in bound{AF_INET, 0, {htonl(INADDR_ANY)}, {}};
  auto* name = reinterpret_cast<sockaddr*>(&bound);
  socklen_t length = sizeof bound;
  if (holder < 0 || setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(holder, name, length) != 0 || getsockname(holder, name, &length) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot find a port for MASTER_PORT");
  }
  return ntohs(bound.sin_port);
}

void set_variable(const char* name, int number) { setenv(name, std::to_string(number).c_str(), 1); }

constexpr std::array rank_variables{"RANK", "LOCAL_RANK", "ROLE_RANK"};
constexpr std::array size_variables{"WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"};

/// Sets what torchrun gives its workers, so that `init_process_group` works in the next child.
void set_torchrun_variables(int rank, int workers, int master_port) {
  for (const char* name : rank_variables) set_variable(name, rank);
  for (const char* name : size_variables) set_variable(name, workers);
  set_variable("GROUP_RANK", 0);
  set_variable("GROUP_WORLD_SIZE", 1);
  set_variable("MASTER_PORT", master_port);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  // Values inherited from an outer launcher would contradict the variables above.
  unsetenv("NODE_RANK");
  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
}

void pump_until(ProcessGroup& group, Clock::time_point end, const auto& done) {
  while (!done() && Clock::now() < end) group.pump();
}

bool is_worker(const std::string& node) { return node.starts_with("worker"); }

bool contains(const std::vector<std::string>& nodes, const std::string& node) {
  return std::ranges::find(nodes, node) != nodes.end();
}

/// The scheduler's record of who has come and gone, without the deaths that the job has got over.
struct Roll {
  Attendance attendance() const {
    Attendance all = scheduler.attendance();
    for (const std::string& name : survived) {
      for (std::vector<std::string>* nodes : {&all.departed, &all.died})
        nodes->erase(std::ranges::find(*nodes, name));
    }
    return all;
  }

  const LaunchedScheduler& scheduler;
  std::vector<std::string> survived{};
};

/// Finds the node that failed first. A failing node leaves the job before its process exits, and
/// nodes that fail as a result may exit sooner, so this uses the order of leaving, not of exits.
Exit first_cause(ProcessGroup& group, const Roll& roll, Exit first_seen, Clock::time_point end) {
  Exit cause = std::move(first_seen);
  pump_until(group, end, [&] {
    const std::vector<std::string> departed = roll.attendance().departed;
    // The scheduler takes a moment to notice a node that was killed.
    bool certain = std::ranges::all_of(group.exits(), [&](const Exit& exit) {
      return exit.code == 0 || contains(departed, exit.name);
    });
    for (const std::string& name : departed) {
      const auto exit = std::ranges::find(group.exits(), name, &Exit::name);
      if (exit == group.exits().end()) {
        certain = false;
      } else if (exit->code != 0) {
        if (contains(departed, cause.name)) cause = *exit;
        break;
      }
    }
    return certain;
  });
  return cause;
}

/// Returns the first process exit that makes the job fail, if any.
std::optional<Exit> first_failure(const ProcessGroup& group, const Roll& roll, int workers) {
  const std::vector<std::string> joined = roll.attendance().joined;
  // Workers that have all left need no servers, and may still be saving their results.
  const bool servers_needed =
      std::ranges::count_if(roll.attendance().departed, is_worker) < workers;
  for (const Exit& exit : group.exits()) {
    if (exit.code != 0 && (servers_needed || is_worker(exit.name))) return exit;
    if (is_worker(exit.name) && !contains(joined, exit.name) &&
        std::ranges::any_of(joined, is_worker)) {
      return Exit{exit.name, 1, "ended without joining the job, while other workers wait for it"};
    }
  }
  return std::nullopt;
}

/// Returns a node that the scheduler declared dead but whose process has not exited by `end`.
std::optional<Exit> first_frozen(ProcessGroup& group, const Roll& roll, Clock::time_point end) {
  for (const std::string& name : roll.attendance().died) {
    const auto exited = [&] { return std::ranges::count(group.exits(), name, &Exit::name) != 0; };
    pump_until(group, end, exited);
    if (!exited()) return Exit{name, 1, "stopped answering, and was declared dead"};
  }
  return std::nullopt;
}

std::optional<Exit> find_cause(ProcessGroup& group, const Roll& roll, int workers) {
  const Clock::time_point end = Clock::now() + time_to_find_cause;
  if (std::optional<Exit> frozen = first_frozen(group, roll, end)) return frozen;
  const std::optional<Exit> failure = first_failure(group, roll, workers);
  return failure ? std::optional(first_cause(group, roll, *failure, end)) : std::nullopt;
}

/// Ends what is left of a dead server, so that another can take its name.
void remove_child(ProcessGroup& group, const std::string& name) {
  group.kill_child(name);
  pump_until(group, Clock::time_point::max(),
             [&] { return group.interruption() || !group.is_running(name); });
  group.forget_exit(name);
}

struct Restarts {
  bool is_any_left() const { return used < allowed; }
  std::string use(std::string_view remark) {
    return fmt::format("starting it again{} ({} of {})", remark, ++used, allowed);
  }

  int allowed;
  int used = 0;
};

/// Replaces dead servers as often as it may. With replicas, the job also goes on without them.
class ServerDeaths {
 public:
  ServerDeaths(ProcessGroup& group, Roll& roll, Restarts& restarts, std::function<void(int)> start)
      : group_(group), roll_(roll), restarts_(restarts), start_(std::move(start)) {}

  /// Returns whether it has got over a death, so that `cause` is outdated.
  bool handle(const std::optional<Exit>& cause) {
    if (cause && is_worker(cause->name)) return false;
    const Attendance all = roll_.attendance();
    const auto declared = std::ranges::find_if_not(all.died, is_worker);
    // The scheduler does not know of a replacement that ends before it has joined.
    const bool is_unknown = declared == all.died.end();
    if (is_unknown && !(all.has_replicas && cause && contains(roll_.survived, cause->name)))
      return false;
    const bool may_restart = restarts_.is_any_left();
    if (!may_restart && !all.has_replicas) return false;

    const std::string name = is_unknown ? cause->name : *declared;
    remove_child(group_, name);
    if (!is_unknown) roll_.survived.push_back(name);
    const std::string next = may_restart
                                 ? restarts_.use(all.has_replicas ? "" : ", without its rows")
                                 : "the job goes on without it";
    fmt::print(stderr, "shardwire: {} {}; {}\n", name,
               cause && cause->name == name ? cause->description : "has stopped", next);
    if (may_restart) start_(std::stoi(name.substr(name.find(' '))));
    return true;
  }

 private:
  ProcessGroup& group_;
  Roll& roll_;
  Restarts& restarts_;
  std::function<void(int)> start_;
};

/// With replicas, the workers may fail or finish before the scheduler notices a server's death.
/// That death is then not the cause.
std::optional<Exit> without_harmless_death(const ProcessGroup& group, const Roll& roll, int workers,
                                           std::optional<Exit> cause) {
  if (!cause || is_worker(cause->name) || !roll.attendance().has_replicas) return cause;
  const auto failed = std::ranges::find_if(
      group.exits(), [](const Exit& exit) { return is_worker(exit.name) && exit.code != 0; });
  if (failed != group.exits().end()) return *failed;
  return first_failure(group, roll, workers) ? cause : std::nullopt;
}

void stop_all(ProcessGroup& group, int signal) {
  group.signal_all(signal);
  pump_until(group, Clock::now() + time_to_stop, [&] { return !group.any_running(); });
}

}  // namespace

std::string make_token() {
  std::array<unsigned char, 16> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1)
    throw std::runtime_error("cannot generate the job's token: OpenSSL's RAND_bytes failed");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

int launch(int servers, int workers, int restarts, const std::vector<std::string>& program,
           const std::string& server_program) {
  ProcessGroup group;
  const char* token = std::getenv("SHARDWIRE_TOKEN");
  if (token == nullptr || *token == 0) setenv("SHARDWIRE_TOKEN", make_token().c_str(), 1);
  setenv("PYTHONUNBUFFERED", "1", 0);        // Python would buffer output that goes to a pipe.
  setenv("SHARDWIRE_LOG_LEVEL", "warn", 0);  // `shardwire server` would default to "info".
  for (const char* name : {"SHARDWIRE_LISTEN", "SHARDWIRE_ADVERTISE", "SHARDWIRE_PROBES",
                           "SHARDWIRE_STATE_DIR", "SHARDWIRE_TEAM"})
    unsetenv(name);
  LaunchedScheduler scheduler(group, servers, workers, restarts != 0);
  setenv("SHARDWIRE_SCHEDULER", scheduler.address().c_str(), 1);
  if (const std::string& metrics = scheduler.metrics_address(); !metrics.empty())
    fmt::print(stderr, "shardwire: serving metrics at {}\n", metrics);

  const auto spawn = [&](const char* role, int rank, const std::vector<std::string>& command) {
    set_variable("SHARDWIRE_RANK", rank);
    group.spawn(fmt::format("{} {}", role, rank), command);
  };
  std::vector<std::string> server{std::filesystem::read_symlink("/proc/self/exe"), "server"};
  if (!server_program.empty()) server = {server_program};
  // Start the servers first, so that they do not inherit the workers' torchrun variables.
  for (int rank = 0; rank < servers; ++rank) spawn("server", rank, server);
  const int master_port = reserve_master_port();
  for (int rank = 0; rank < workers; ++rank) {
    set_torchrun_variables(rank, workers, master_port);
    spawn("worker", rank, program);
  }
  for (const auto& names : {rank_variables, size_variables}) std::ranges::for_each(names, unsetenv);

  Roll roll{scheduler};
  Restarts budget{restarts};
  ServerDeaths deaths(group, roll, budget, [&](int rank) { spawn("server", rank, server); });
  while (true) {
    group.pump();
    if (const auto signal = group.interruption()) {
      group.set_final_message("shardwire: the job was interrupted");
      stop_all(group, *signal);
      return 128 + *signal;
    }
    const std::optional<Exit> found = find_cause(group, roll, workers);
    std::optional<Exit> cause = scheduler.take_death();
    if (cause && budget.is_any_left()) {
      fmt::print(stderr, "shardwire: scheduler {}; {}\n", cause->description, budget.use(""));
      scheduler.spawn();
      continue;
    }
    if (!cause && deaths.handle(found)) continue;
    if (!cause) cause = without_harmless_death(group, roll, workers, found);
    if (cause) {
      group.set_final_message(fmt::format("shardwire: {} {}", cause->name, cause->description));
      stop_all(group, SIGTERM);
      return cause->code;
    }
    if (std::ranges::count_if(group.exits(), is_worker, &Exit::name) == workers) {
      stop_all(group, SIGTERM);  // Servers are still running if the workers never joined.
      return 0;
    }
  }
}

}  // namespace shardwire::command

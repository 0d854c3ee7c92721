#include "actors/config/launchers.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "actors/config/ancestors.hpp"
#include "actors/config/settings.hpp"
#include "actors/config/this_host.hpp"
#include "actors/config/variables.hpp"

namespace shardwire {
namespace {

struct LauncherVariables {
  Launcher launcher;
  const char* rank;
  const char* size;
  const char* local_rank;  // Equals the rank on rank 0's host.
  const char* local_size;
  const char* job_id;
  const char* step_id = "";  // Tells apart jobs that have the same `job_id`.
};

// Innermost launcher first, because srun may have started any of the others.
constexpr std::array<LauncherVariables, 5> known_launchers{{
    {Launcher::torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT"},
    // Lightning's NODE_RANK numbers hosts, not processes.
    {Launcher::lightning, "NODE_RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
     "MASTER_PORT"},
    {Launcher::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"},
    {Launcher::pmi, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "MASTER_PORT",
     "SLURM_JOB_ID"},
    {Launcher::slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
     "SLURM_STEP_TASKS_PER_NODE", "SLURM_JOB_ID", "SLURM_STEP_ID"},
}};

// Variables that reveal a launcher that we cannot read: an incomplete one from above, Cray's PALS,
// IBM's jsrun, MVAPICH or Horovod. RANK is left out, because programs use it for other things.
constexpr std::array rank_variables{"LOCAL_RANK", "NODE_RANK", "PMI_RANK",
                                    "PMI_ID",     "PMIX_RANK", "PALS_RANKID"};
constexpr std::array size_variables{"WORLD_SIZE",      "PMI_SIZE",           "MPI_LOCALNRANKS",
                                    "PALS_LOCAL_SIZE", "JSM_NAMESPACE_SIZE", "MV2_COMM_WORLD_SIZE",
                                    "HOROVOD_SIZE"};

bool is_present(const LauncherVariables& names) {
  return is_set(names.rank) && is_set(names.size) &&
         (names.launcher != Launcher::lightning || is_set(names.local_rank));
}

/// `srun --mpi=pmi2` sets PMI_RANK too, and job scripts set Lightning's variables from those of
/// srun or mpirun. The outer launcher then started the same processes, and is more informative.
bool repeats_outer_launcher(const LauncherVariables& names) {
  if (names.launcher != Launcher::lightning && names.launcher != Launcher::pmi) return false;
  return !is_set(names.local_size) &&
         std::ranges::any_of(known_launchers, [&](const LauncherVariables& outer) {
           return outer.launcher > names.launcher && is_present(outer) &&
                  env_text(outer.size) == env_text(names.size);
         });
}

// Lightning does not set LOCAL_WORLD_SIZE. Unless the user does, only one host is supported.
std::optional<LaunchedRank> read_lightning(const LauncherVariables& names) {
  const int size = env_number(names.size, 1, max_workers);
  const int local_size = is_set(names.local_size) ? env_number(names.local_size, 1, size) : size;
  if (!is_set(names.local_size) && env_text(names.rank) != "0") return std::nullopt;
  const int host = env_number(names.rank, 0, (size / local_size) - 1);
  const int rank = (host * local_size) + env_number(names.local_rank, 0, local_size - 1);
  return LaunchedRank{names.launcher, rank, size, local_size == size, host == 0};
}

/// Parses "1234.0;tcp://10.0.0.1,10.1.0.1:5000". Empty if Open MPI 4 did not start this process.
std::string host_of_open_mpi_4() {
  const std::string uri = env_text("OMPI_MCA_orte_hnp_uri");
  const std::size_t scheme = uri.find("tcp://");
  if (scheme == std::string::npos) return "";
  const std::size_t first = scheme + std::string_view("tcp://").size();
  return uri.substr(first, uri.find_first_of(",:", first) - first);
}

/// Parses "prterun-HOST-1234@1". Empty if Open MPI 5's mpirun did not start this process.
std::string host_of_open_mpi_5() {
  constexpr std::string_view prefix = "prterun-";
  const std::string name = env_text("PMIX_NAMESPACE");
  const std::size_t end = name.rfind('-');
  if (!name.starts_with(prefix) || end < prefix.size()) return "";
  return name.substr(prefix.size(), end - prefix.size());
}

/// Returns `guess` as rank 0's host. Only rank 0 can tell that the guess is wrong, and then throws.
std::string checked_guess(const std::string& guess, const std::string& own_host, int rank) {
  const auto without_domain = [](const std::string& name) {
    return name.substr(0, name.find('.'));
  };
  if (rank != 0 || own_host.empty() || without_domain(own_host) == without_domain(guess))
    return guess;
  fail(Code::invalid_argument,
       "rank 0 runs on {0}, but the other ranks would look for it on {1}; set MASTER_ADDR={0} for "
       "all ranks",
       own_host, guess);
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

std::optional<LaunchedRank> find_launched_rank() {
  for (const LauncherVariables& names : known_launchers) {
    if (!is_present(names) || repeats_outer_launcher(names)) continue;
    if (names.launcher == Launcher::lightning) return read_lightning(names);
    const int size = env_number(names.size, 1, max_workers);
    const int rank = env_number(names.rank, 0, size - 1);
    return LaunchedRank{names.launcher, rank, size,
                        env_text(names.local_size) == env_text(names.size),
                        rank == 0 || env_text(names.local_rank) == env_text(names.rank)};
  }
  return std::nullopt;
}

void refuse_unreadable_launcher() {
  const auto refuse_above = [](long alone, std::span<const char* const> variables) {
    for (const char* variable : variables) {
      if (std::strtol(env_text(variable).c_str(), nullptr, 10) <= alone) continue;
      fail(Code::invalid_argument,
           "{}={} shows that a launcher started several processes, but the variables do not give "
           "this process's rank and the world size. {} To run a job of its own, give `join` an "
           "empty `scheduler`",
           variable, env_text(variable),
           is_set("LOCAL_RANK") || is_set("NODE_RANK")
               ? "Under Lightning, use the ddp strategy, join in `setup`, and with several hosts "
                 "set LOCAL_WORLD_SIZE on each to its number of devices. Otherwise set RANK, "
                 "WORLD_SIZE and MASTER_ADDR."
               : "Set RANK, WORLD_SIZE and MASTER_ADDR.");
    }
  };
  refuse_above(1, size_variables);
  refuse_above(0, rank_variables);
}

void refuse_late_start(const LaunchedRank& own) {
  if (own.launcher != Launcher::lightning || own.rank == 0 || !parent_joined_alone()) return;
  fail(Code::invalid_argument,
       "rank 0 joined before Lightning started rank {}, and so runs a job of its own. Join in "
       "`setup` or after `fabric.launch()`, or start the script with torchrun or `shardwire run`",
       own.rank);
}

std::string host_of_rank_zero(const LaunchedRank& own) {
  if (is_set("MASTER_ADDR")) return env_text("MASTER_ADDR");
  if (own.launcher == Launcher::slurm) return first_host_of(env_text("SLURM_STEP_NODELIST"));
  if (std::string host = host_of_open_mpi_4(); !host.empty()) return host;
  // A step that an MPI launcher makes for its daemons may leave out the launcher's own host.
  const bool is_mpi = own.launcher == Launcher::open_mpi || own.launcher == Launcher::pmi;
  if (const std::string hosts = env_text("SLURM_JOB_NODELIST"); is_mpi && !hosts.empty())
    return checked_guess(first_host_of(hosts), env_text("SLURMD_NODENAME"), own.rank);
  if (const std::string host = host_of_open_mpi_5(); !host.empty())
    return checked_guess(host, own_host_name(), own.rank);
  fail(Code::invalid_argument,
       "the launcher does not say where rank 0 runs; set MASTER_ADDR to its host, for all ranks");
}

std::string job_id(const LaunchedRank& own) {
  const auto& names =
      *std::ranges::find(known_launchers, own.launcher, &LauncherVariables::launcher);
  std::string id = env_text(names.job_id) + " " + env_text(names.step_id);
  // MPICH's and Intel MPI's mpiexec set no job id, so use the pid of their per-host proxy.
  if (own.launcher == Launcher::pmi && own.job_has_one_host)
    id += fmt::format(" {}", find_ancestor("hydra_pmi_proxy").value_or(0));
  return id;
}

}  // namespace shardwire

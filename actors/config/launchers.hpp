// Reads the variables of torchrun, Lightning, mpirun, mpiexec and srun. Functions throw `Error`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shardwire {

enum class Launcher : std::uint8_t { torchrun, lightning, open_mpi, pmi, slurm };

/// Where a launcher has put this process.
struct LaunchedRank {
  Launcher launcher;
  int rank;
  int size;
  bool job_has_one_host;  ///< False if the launcher does not say.
  bool is_on_host_of_rank_zero;
};

/// Nothing if the variables do not give both a rank and a size.
std::optional<LaunchedRank> find_launched_rank();

/// Call before starting an embedded job. Throws if the variables show a multi-process launch.
void refuse_unreadable_launcher();

/// Throws if Lightning started this process after rank 0 had already begun an embedded job.
void refuse_late_start(const LaunchedRank& own);

std::string host_of_rank_zero(const LaunchedRank& own);
/// The first name of a Slurm host list, such as "gpu07" of "gpu[07-09,12],cpu1".
std::string first_host_of(std::string_view list);

/// A string that all processes of this job share, and that differs between jobs.
std::string job_id(const LaunchedRank& own);

}  // namespace shardwire

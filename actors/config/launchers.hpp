// Reading the variables of torchrun, Lightning, mpirun, mpiexec and srun. These throw `Error`.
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

/// For a process that is about to run a job of its own. Fails if variables show that it is one of
/// several.
void refuse_unreadable_launcher();

/// Fails if Lightning started this process after its rank 0 had begun a job of its own.
void refuse_late_start(const LaunchedRank& own);

std::string host_of_rank_zero(const LaunchedRank& own);

/// The same for all processes of this job, and not for another job's.
std::string job_id(const LaunchedRank& own);

}  // namespace shardwire

#pragma once

#include <shardwire/shardwire.hpp>

#include <mpi.h>

#include <array>

namespace shardwire::bench {

/// Makes the processes that mpirun started the workers of a job too, with the same ranks.
class MpiJob {
 public:
  MpiJob() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SINGLE, &provided);
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    std::array<char, 64> address{};
    if (rank == 0) {
      scheduler_ = start_scheduler({.servers = 0, .workers = size}).value();
      scheduler_->address().copy(address.data(), address.size() - 1);
    }
    MPI_Bcast(address.data(), address.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
    worker_ = join({.scheduler = address.data(), .rank = rank}).value();
  }

  const Worker& worker() const { return *worker_; }

  void finish() {
    worker_->close().value();
    if (scheduler_) scheduler_->wait().value();
    MPI_Finalize();
  }

 private:
  std::optional<Node> scheduler_;
  std::optional<Worker> worker_;
};

}  // namespace shardwire::bench

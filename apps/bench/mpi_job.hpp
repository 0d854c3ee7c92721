#pragma once

#include <shardwire/shardwire.hpp>

#include <mpi.h>

namespace shardwire::bench {

/// Initializes MPI, and joins mpirun's processes into a Shardwire job with the same ranks.
class MpiJob {
 public:
  MpiJob() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SINGLE, &provided);
    worker_ = join({.servers = 0}).value();
  }

  const Worker& worker() const { return *worker_; }

  void finish() {
    worker_->close().value();
    MPI_Finalize();
  }

 private:
  std::optional<Worker> worker_;
};

}  // namespace shardwire::bench

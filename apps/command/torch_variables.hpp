#pragma once

namespace shardwire::command {

/// Sets the variables that torchrun gives its workers, so that `init_process_group` works in the
/// children of `shardwire run`. Reserves MASTER_PORT until it is destroyed.
class TorchVariables {
 public:
  /// Throws std::system_error.
  TorchVariables();
  TorchVariables(const TorchVariables&) = delete;
  TorchVariables& operator=(const TorchVariables&) = delete;
  ~TorchVariables();

  /// Sets the variables in this process's environment, for the next child to inherit.
  void set_for_worker(int rank, int workers) const;

 private:
  int socket_;
  int port_ = 0;
};

}  // namespace shardwire::command

#pragma once

namespace shardwire::command {

/// Sets the variables that torchrun gives its workers, so that `init_process_group` works in the
/// children of `shardwire run`. It keeps MASTER_PORT free for as long as it lives.
class TorchVariables {
 public:
  /// Throws std::system_error.
  TorchVariables();
  TorchVariables(const TorchVariables&) = delete;
  TorchVariables& operator=(const TorchVariables&) = delete;
  ~TorchVariables();

  /// For the next child.
  void set_for_worker(int rank, int workers) const;

 private:
  int socket_;
  int port_ = 0;
};

}  // namespace shardwire::command

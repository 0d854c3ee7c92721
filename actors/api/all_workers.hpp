#pragma once

#include <shardwire/worker.hpp>

namespace shardwire {

/// A call that all workers make, and that worker 0 carries out for them. In a standing cluster the
/// caller counts as the only worker. Methods block, and throw `Error`.
class AllWorkers {
 public:
  /// `name` is the method's. Each wait may take `options.timeout`.
  AllWorkers(const Worker& worker, std::string_view name, CallOptions options);

  bool leads() const { return worker_.size() <= 1 || worker_.rank() == 0; }

  /// Waits for the others. If any worker gives a failure, all throw the lowest rank's. From then on
  /// all use the leader's timeout.
  void barrier(const Status& own);
  /// Runs `work` on the leader, while the others wait. If it throws, all do.
  void run_on_leader(const std::function<void()>& work) const;
  /// Copies the leader's bytes to the others.
  void share(std::string& bytes) const { broadcast(bytes, 0); }

 private:
  void broadcast(std::string& bytes, int root) const;
  void throw_failure_of(int root, const Status& own) const;

  const Worker& worker_;
  std::string name_;
  CallOptions options_;
  Group group_;
};

}  // namespace shardwire

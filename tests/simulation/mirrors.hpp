#pragma once

#include <map>

#include "resizes.hpp"

namespace simulation {

/// Changes a table in every way while rows move, nodes die and its mirror is cut off. From the
/// moment that the mirror's lag says it is fresh, it must have the table's bits.
class Mirrors {
 public:
  explicit Mirrors(std::uint64_t seed);

  sw::Harness& job() { return job_; }
  /// Throws if a guarantee is broken.
  void run();

 private:
  using Rows = std::map<sw::Key, std::vector<float>>;

  int pick(int count) { return static_cast<int>(random_() % count); }
  sw::Table new_table();
  void write();
  void save_or_load();
  void disturb_job();
  void disturb_mirror();
  void check();
  Rows table_rows() const;
  Rows mirror_rows() const;

  std::mt19937_64 random_;
  int replicas_ = 1 + pick(2);
  sw::Harness job_;
  Operator operator_{job_, 2};
  ServerFaults server_faults_{job_, replicas_, 1};
  sw::Table table_ = new_table();
  sw::Mirror mirror_ = job_.mirror("t").value();
  bool has_saved_ = false;
};

}  // namespace simulation

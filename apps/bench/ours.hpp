#pragma once

#include <shardwire/shardwire.hpp>

#include "child.hpp"
#include "workload.hpp"

namespace shardwire::bench {

/// What filling the table cost.
struct Growth {
  /// The peak memory overhead per row, from a million rows on, or at full size for a smaller table.
  /// Zero if the table is in an external cluster.
  double overhead_bytes = 0;
  double longest_call_ms = 0;
  double longest_bare_ms = 0;  ///< Of writing as many rows to new huge pages, with no framework.
};

TableDefinition bench_table(TableShape shape);

/// Forks a scheduler and a server. Call it before using RDMA, or the child cannot use RDMA.
std::unique_ptr<Child> start_job(const std::string& transport);

/// Joins the job of `server`, or else that of `scheduler`, unless `way` is "embedded".
Worker join_job(const std::string& way, const Child* server, const std::string& scheduler);

/// Shardwire, through its public API: one worker, and one server with one shard.
class Ours final : public Contender {
 public:
  /// `way` is "embedded" or a transport. Without a `job`, `scheduler`'s cluster holds the table.
  Ours(const std::string& way, TableShape shape, std::unique_ptr<Child> job,
       const std::string& scheduler);
  ~Ours() override { std::ignore = table_.drop(); }

  /// Over shm and RDMA, returns separate slots for each call in flight.
  std::span<float> own_values(std::size_t call) override;

  void call(Operation operation, std::span<const Key> keys, std::span<float> values) override {
    start(operation, keys, values).wait().value();
  }
  Rpc start(Operation operation, std::span<const Key> keys, std::span<float> values);

  const Growth& growth() const { return growth_; }

  /// The worker's counters, plus the server's if this benchmark started the server.
  BrokerCounters counters() const;

 private:
  void fill(TableShape shape);

  std::string way_;
  std::unique_ptr<Child> server_;
  Worker worker_;
  Table table_;
  std::vector<Slots> slots_;
  Growth growth_;
};

}  // namespace shardwire::bench

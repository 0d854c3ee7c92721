#pragma once

#include <shardwire/shardwire.hpp>

#include "child.hpp"
#include "contender.hpp"

namespace shardwire::bench {

/// What filling the table cost.
struct Growth {
  /// The most bytes per row, beyond the row itself, at any size from a million rows on. For a
  /// smaller table, at its full size. Zero for a table on another host.
  double overhead_bytes = 0;
  double longest_call_ms = 0;
};

TableDefinition bench_table(TableShape shape);

/// A scheduler and a server on this host. A process that has used RDMA cannot fork one that does.
std::unique_ptr<Child> start_job(const std::string& transport);

/// Shardwire, through its public API: one worker, and one server with one shard.
class Ours final : public Contender {
 public:
  /// `way` is "embedded" or a transport. Without a `job`, `scheduler`'s cluster holds the table.
  Ours(const std::string& way, TableShape shape, std::unique_ptr<Child> job,
       const std::string& scheduler);
  ~Ours() override { std::ignore = table_.drop(); }

  /// Over a broker that can use slots, those of each call in flight.
  std::span<float> own_values(std::size_t call) override;

  void call(Operation operation, std::span<const Key> keys, std::span<float> values) override {
    start(operation, keys, values).wait().value();
  }
  Rpc start(Operation operation, std::span<const Key> keys, std::span<float> values);

  const Growth& growth() const { return growth_; }

  /// The worker's and, if it was started here, the server's.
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

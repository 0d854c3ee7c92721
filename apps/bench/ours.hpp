#pragma once

#include <shardwire/shardwire.hpp>

#include "child.hpp"
#include "contender.hpp"

namespace shardwire::bench {

enum class Way : std::uint8_t { tcp, embedded };

/// What filling the table cost.
struct Growth {
  /// The most bytes per row, beyond the row itself, at any size from a million rows on. For a
  /// smaller table, at its full size.
  double overhead_bytes = 0;
  double longest_call_ms = 0;
};

/// Shardwire, through its public API: one worker, and one server with one shard.
class Ours final : public Contender {
 public:
  Ours(Way way, TableShape shape);

  void call(Operation operation, std::span<const Key> keys, std::span<float> values) override {
    start(operation, keys, values).wait().value();
  }

  Rpc start(Operation operation, std::span<const Key> keys, std::span<float> values) const {
    return operation == Operation::pull ? table_.pull(keys, values) : table_.update(keys, values);
  }

  const Growth& growth() const { return growth_; }

 private:
  void fill(TableShape shape);

  std::unique_ptr<Child> server_;
  Worker worker_;
  Table table_;
  Growth growth_;
};

}  // namespace shardwire::bench

#pragma once

#include "actors/scheduler/catalog.hpp"

namespace shardwire {

/// Without replicas, ends an outage once every dead server has a replacement. First the
/// replacements create all tables, marked as lost. Only then do the workers get their addresses, so
/// no worker can read a newly initialised row in place of a lost one without an error.
class Recovery {
 public:
  using Reject = std::function<void(PeerId shard, const Status& cause)>;

  /// `reject` must declare a server dead. It is called if a replacement cannot create the tables.
  Recovery(SchedulerState& state, const Catalog& catalog, Reject reject)
      : state_(state), catalog_(catalog), reject_(std::move(reject)) {}

  void on_server_death() { fan_out_ = {}; }
  /// Starts to recover, if there is an outage and all replacements have joined.
  void advance();

 private:
  void tell_workers();

  SchedulerState& state_;
  const Catalog& catalog_;
  Reject reject_;
  FanOut fan_out_;
};

}  // namespace shardwire

#pragma once

#include <shardwire/broker/loop.hpp>
#include <shardwire/settings.hpp>

#include "actors/monitor/call_tally.hpp"
#include "actors/monitor/timeline.hpp"

namespace shardwire {

class Call;

/// What a `Call` needs from the worker's `Session`. Any thread may use it.
class CallOwner {
 public:
  virtual ~CallOwner() = default;

  virtual Loop& loop() const = 0;
  virtual const Settings& settings() const = 0;
  virtual std::size_t shard_count() const = 0;

  /// Takes room in the budget of in-flight bytes, and waits for room if there is none.
  virtual Status reserve(std::size_t bytes, Time deadline) = 0;
  virtual void unreserve(std::size_t bytes) = 0;
  /// Call when nobody holds the call any more. Returns when the caller's buffers are free.
  virtual void abandon(const Call& call) = 0;
  /// Call when a call is destroyed.
  virtual void forget(std::uint64_t id) = 0;
  /// Counts a call that has ended, and tells the hooks.
  virtual void record(std::uint64_t id, const CallLabel& label, Duration latency,
                      const Status& status) = 0;
  /// Null without the `timeline` setting.
  virtual Timeline* timeline() const = 0;
  /// Runs users' code on the loop or, once that has stopped, on this thread. Logs what it throws.
  virtual void run_callback(Task callback) = 0;

  /// Keeps the error of a write or save that nobody waited for, so that the next flush reports it.
  virtual void keep_unseen_failure(const Status& status, bool is_of_save) = 0;
  /// With `for_save`, leaves out an earlier save's error, which must not stop the next save.
  virtual Status take_unseen_failure(bool for_save) = 0;
};

}  // namespace shardwire

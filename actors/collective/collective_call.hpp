#pragma once

#include "actors/call/call.hpp"
#include "actors/collective/communicator.hpp"
#include "actors/collective/schedule.hpp"

namespace shardwire {

/// A call that the collective actor runs. With no members, it means that the worker is leaving: it
/// then ends when the other workers have received all that this one sent.
class CollectiveCall final : public Call {
 public:
  CollectiveCall(std::shared_ptr<CallOwner> owner, std::shared_ptr<const Communicator> communicator,
                 std::string_view verb, std::optional<std::chrono::milliseconds> timeout)
      : Call(std::move(owner), Kind::collective, timeout),
        members(std::move(communicator)),
        verb_(verb) {
    if (verb != "close") label = {verb};
  }

  std::string subject() const override { return std::string(verb_); }

  const std::shared_ptr<const Communicator> members;
  RestartCounts restart_counts;
  Signature signature;
  Schedule schedule;
  /// Why the call failed before it could run. It is submitted anyway, so that the others fail too.
  Status early_failure;
  /// When leaving: which collectives this worker has finished. Set once the call has ended.
  std::unique_ptr<wire::Leave> progress;

 private:
  std::string_view verb_;
};

}  // namespace shardwire

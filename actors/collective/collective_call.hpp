#pragma once

#include "actors/call/call.hpp"
#include "actors/collective/communicator.hpp"
#include "actors/collective/schedule.hpp"

namespace shardwire {

/// A call that the collective actor runs. With no members, it is the worker's farewell to its
/// groups, which ends when they have all that it sent.
class CollectiveCall final : public Call {
 public:
  CollectiveCall(std::shared_ptr<Session> session, std::shared_ptr<const Communicator> its_members,
                 std::string_view verb, std::optional<std::chrono::milliseconds> timeout)
      : Call(std::move(session), Kind::collective, timeout),
        members(std::move(its_members)),
        verb_(verb) {
    if (verb != "close") label = {verb};
  }

  std::string subject() const override { return std::string(verb_); }

  const std::shared_ptr<const Communicator> members;
  RestartCounts generations;
  Signature signature;
  Schedule schedule;
  /// A call with a bad argument is submitted too, so that the other members fail with it.
  Status objection;
  /// Of a farewell, once it has ended.
  std::unique_ptr<wire::Leave> progress;

 private:
  std::string_view verb_;
};

}  // namespace shardwire

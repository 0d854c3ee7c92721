#pragma once

#include <shardwire/checkpoint.hpp>

#include "actors/call/control_call.hpp"

namespace shardwire {

/// A save, a load or an `accept_loss`, which the scheduler runs as a task whose id is the call's.
/// The task is cancelled if the call is, or times out.
class TaskCall final : public ControlCall {
 public:
  using ControlCall::ControlCall;

  bool has_effects() const override { return true; }

  void on_submit() override {
    if (request.has_save()) request.mutable_save()->set_task(id());
    if (request.has_load()) request.mutable_load()->set_task(id());
    if (request.has_accept_loss()) request.set_accept_loss(id());
    ask_scheduler(request);
  }

  wire::Header request;  ///< Without the task's id.
  /// What a save is to send, or what a load has fetched. Never null, and never changed in place.
  std::shared_ptr<UserState> state = std::make_shared<UserState>();

 private:
  void conclude(const Status& /*status*/) override {
    if (kind() == Kind::save) state = std::make_shared<UserState>();  // Frees the memory.
  }
};

}  // namespace shardwire

#pragma once

#include <shardwire/worker.hpp>

#include "actors/call/control_call.hpp"

namespace shardwire {

/// Enters a barrier, and fails its generation for everyone if it is given up.
class BarrierCall final : public ControlCall {
 public:
  /// Checks and submits the call.
  static Rpc start(const std::shared_ptr<Session>& session, std::string_view name,
                   const BarrierOptions& options);

  BarrierCall(const std::shared_ptr<Session>& session, std::string_view name, CallOptions options);

  std::optional<Frame> retraction(const Status& cause, bool started) const override;

  Status absorb(std::size_t part, Frame& reply) override;

 private:
  void enter(const wire::EnterBarrier& entry);
  void conclude(const Status& status) override;

  wire::Header entry_;
};

}  // namespace shardwire

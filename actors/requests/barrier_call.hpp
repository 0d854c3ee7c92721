#pragma once

#include <shardwire/worker.hpp>

#include "actors/call/control_call.hpp"

namespace shardwire {

/// Enters a named barrier. If the call is given up, the round fails for all who wait in it.
class BarrierCall final : public ControlCall {
 public:
  /// Checks and submits the call.
  static Rpc start(const std::shared_ptr<Session>& session, std::string_view name,
                   const BarrierOptions& options);

  BarrierCall(const std::shared_ptr<Session>& session, std::string_view name, CallOptions options);

  Status absorb(std::size_t part, Frame& reply) override;

 private:
  void conclude(const Status& status) override;
};

}  // namespace shardwire

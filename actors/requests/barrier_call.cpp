#include <shardwire/worker.hpp>

#include "actors/protocol/barrier_participants.hpp"
#include "actors/worker/session.hpp"
#include "proto/failure.hpp"
#include "transport/delivery/stream.hpp"

namespace shardwire {
namespace {

// Each waiting entry holds some of the stream's credit. Enough must be left to cancel them.
constexpr std::size_t max_open_barriers = 1000;
static_assert(max_open_barriers < stream_credit_bytes / request_overhead_bytes);

/// Enters a named barrier. If the call is given up, the round fails for all who wait in it.
class BarrierCall final : public ControlCall {
 public:
  using ControlCall::ControlCall;

  Status absorb(std::size_t /*part*/, Frame& reply) override {
    if (reply.header.has_directory())
      session_of(*this).set_restart_counts(RestartCounts(reply.header.directory()));
    return {};
  }

 private:
  void conclude(const Status& /*status*/) override { --session_of(*this).barriers().open; }
};

}  // namespace

Rpc Worker::barrier(std::string_view name, const BarrierOptions& options) const {
  const auto entry = barrier_entry(Role::worker, name, options);
  const auto call = std::make_shared<BarrierCall>(
      session_, Call::Kind::flush, fmt::format("barrier {:?}", name.substr(0, max_name_bytes)),
      CallOptions{options.timeout});
  call->label = {"barrier"};
  Status checked = entry.status();
  if (checked.ok()) {
    wire::Header request;
    request.set_stream(barrier_stream);
    *request.mutable_enter_barrier() = entry.value();
    request.mutable_enter_barrier()->set_call(++session_->barriers().entered);
    call->ask_scheduler(request);
  }
  if (++session_->barriers().open > max_open_barriers) {
    checked = failure(Code::limit_reached, "a worker may wait at {} barriers", max_open_barriers);
  }
  return session_->submit(call, std::move(checked));
}

}  // namespace shardwire

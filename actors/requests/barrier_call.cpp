#include "actors/requests/barrier_call.hpp"

#include "actors/protocol/barrier_participants.hpp"
#include "actors/worker/session.hpp"
#include "proto/failure.hpp"
#include "transport/delivery/stream.hpp"

namespace shardwire {
namespace {

// Each waiting entry holds some of the stream's credit. Enough must be left to cancel them.
constexpr std::size_t max_open_barriers = 1000;
static_assert(max_open_barriers < stream_credit_bytes / request_overhead_bytes);

}  // namespace

Rpc BarrierCall::start(const std::shared_ptr<Session>& session, std::string_view name,
                       const BarrierOptions& options) {
  const auto entry = barrier_entry(Role::worker, name, options);
  const auto call = std::make_shared<BarrierCall>(session, name.substr(0, max_name_bytes),
                                                  CallOptions{options.timeout});
  Status checked = entry.status();
  if (checked.ok()) {
    wire::Header request;
    request.set_stream(barrier_stream);
    *request.mutable_enter_barrier() = entry.value();
    request.mutable_enter_barrier()->set_call(++session->barriers().entered);
    call->ask_scheduler(request);
  }
  if (++session->barriers().open > max_open_barriers) {
    checked = failure(Code::limit_reached, "a worker may wait at {} barriers", max_open_barriers);
  }
  return session->submit(call, std::move(checked));
}

BarrierCall::BarrierCall(const std::shared_ptr<Session>& session, std::string_view name,
                         CallOptions options)
    : ControlCall(session, Kind::flush, fmt::format("barrier {:?}", name), options) {
  label = {"barrier"};
}

Status BarrierCall::absorb(std::size_t /*part*/, Frame& reply) {
  if (reply.header.has_directory())
    session_of(*this).set_restart_counts(RestartCounts(reply.header.directory()));
  return {};
}

void BarrierCall::conclude(const Status& /*status*/) { --session_of(*this).barriers().open; }

}  // namespace shardwire

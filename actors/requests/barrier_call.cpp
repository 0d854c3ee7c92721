#include "actors/requests/barrier_call.hpp"

#include "actors/protocol/streams.hpp"
#include "actors/worker/session.hpp"
#include "proto/failure.hpp"
#include "transport/delivery/stream.hpp"

namespace shardwire {
namespace {

// Waiting entries hold credit. Some must be left for the requests that would release them.
constexpr std::size_t max_open_barriers = 1000;
static_assert(max_open_barriers < stream_credit_bytes / request_overhead_bytes);

}  // namespace

Rpc BarrierCall::start(const std::shared_ptr<Session>& session, std::string_view name,
                       const BarrierOptions& options) {
  const auto entry = barrier_entry(Role::worker, name, options);
  const auto call = std::make_shared<BarrierCall>(session, name.substr(0, max_name_bytes),
                                                  CallOptions{options.timeout});
  Status verdict = entry.status();
  if (verdict.ok()) call->enter(entry.value());
  if (++session->barriers().open > max_open_barriers) {
    verdict = failure(Code::limit_reached, "a worker may wait at {} barriers", max_open_barriers);
  }
  return session->submit(call, std::move(verdict));
}

BarrierCall::BarrierCall(const std::shared_ptr<Session>& session, std::string_view name,
                         CallOptions options)
    : ControlCall(session, Kind::flush, fmt::format("barrier {:?}", name), options) {
  label = {"barrier"};
}

void BarrierCall::enter(const wire::EnterBarrier& entry) {
  entry_.set_stream(barrier_stream);
  *entry_.mutable_enter_barrier() = entry;
  entry_.mutable_enter_barrier()->set_call(++session().barriers().entered);
  ask_scheduler(entry_);
}

std::optional<Frame> BarrierCall::retraction(const Status& cause, bool started) const {
  Frame request{entry_};
  if (started) {
    wire::AbortBarrier& abort = *request.header.mutable_abort_barrier();
    abort.set_name(entry_.enter_barrier().name());
    abort.set_call(entry_.enter_barrier().call());
    *abort.mutable_cause() = to_wire(cause);
  } else {
    *request.header.mutable_enter_barrier()->mutable_cause() = to_wire(cause);
  }
  return request;
}

Status BarrierCall::absorb(std::size_t /*part*/, Frame& reply) {
  if (reply.header.has_directory()) session().adopt(RestartCounts(reply.header.directory()));
  return {};
}

void BarrierCall::conclude(const Status& /*status*/) { --session().barriers().open; }

}  // namespace shardwire

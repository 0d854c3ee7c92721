#include "actors/protocol/cancellation.hpp"

#include "proto/failure.hpp"

namespace shardwire {

CancellationKey cancellation_key(const wire::Header& header) {
  switch (header.body_case()) {
    case Body::kEnterBarrier:
      return {Body::kAbortBarrier, header.enter_barrier().call()};
    case Body::kAbortBarrier:
      return {Body::kAbortBarrier, header.abort_barrier().call()};
    case Body::kStep:
    case Body::kMeasureStaged:
      return {Body::kGiveUpStep, 0};
    case Body::kSave:
      return {Body::kGiveUpTask, header.save().task()};
    case Body::kLoad:
      return {Body::kGiveUpTask, header.load().task()};
    case Body::kAcceptLoss:
      return {Body::kGiveUpTask, header.accept_loss()};
    default:
      return {header.body_case(), header.give_up_task()};
  }
}

std::optional<wire::Header> cancellation_of(const wire::Header& request, const Status& cause,
                                            bool was_sent) {
  const auto [kind, id] = cancellation_key(request);
  wire::Header header;
  header.set_stream(request.stream());
  if (kind == Body::kAbortBarrier && !was_sent) {
    // The other nodes count on this entry, so enter the barrier anyway and fail its round.
    *header.mutable_enter_barrier() = request.enter_barrier();
    *header.mutable_enter_barrier()->mutable_cause() = to_wire(cause);
  } else if (kind == Body::kAbortBarrier) {
    header.mutable_abort_barrier()->set_name(request.enter_barrier().name());
    header.mutable_abort_barrier()->set_call(id);
    *header.mutable_abort_barrier()->mutable_cause() = to_wire(cause);
  } else if (kind == Body::kGiveUpTask && was_sent) {
    header.set_give_up_task(id);
  } else if (kind == Body::kGiveUpStep && was_sent) {
    header.mutable_give_up_step();
  } else {
    return std::nullopt;
  }
  return header;
}

Status cancellation_cause(const wire::Header& cancellation) {
  if (cancellation.has_abort_barrier()) return from_wire(cancellation.abort_barrier().cause());
  return {Code::cancelled, "its caller gave up"};
}

}  // namespace shardwire

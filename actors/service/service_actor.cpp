#include "actors/service/service_actor.hpp"

#include "actors/service/service_codec.hpp"
#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

using detail::AnyInquiry;

struct AnyInquiry::State {
  State(std::shared_ptr<ServiceActor::ReplyPath> path, const Request& request)
      : reply_path(std::move(path)),
        from(request.from),
        caller(static_cast<int>(request.frame.header.service_call().caller())),
        keys(request.frame.parts[0].as<const Key>()),
        values(values_of(request.frame)) {
    const wire::ServiceCall& call = request.frame.header.service_call();
    host = {static_cast<Role>(call.role()), static_cast<int>(call.rank()),
            static_cast<int>(call.shard())};
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): it throws only if memory runs out.
  ~State() {
    if (!is_answered) fail({Code::service_error, "the service let go of the call unanswered"});
  }

  void fail(const Status& failure) {
    Frame frame;
    // The handler may have changed something before it failed.
    *frame.header.mutable_failure() =
        to_wire(Status(failure.ok() ? Code::service_error : failure.code(),
                       failure.message().substr(0, max_message_bytes), true));
    send(std::move(frame));
  }

  void send(Frame&& frame) {
    if (is_answered.exchange(true)) return;
    if (being_handled.state == this) {
      was_answered_in_handler = true;
      return being_handled.endpoint->reply(from, std::move(frame));
    }
    const std::scoped_lock lock(reply_path->mutex);
    if (reply_path->actor) reply_path->actor->send(LateAnswer{from, std::move(frame)});
  }

  /// The call whose handler this thread is in. Its answer need not go through the mailbox.
  struct Handling {
    const State* state;
    Endpoint* endpoint;
  };
  static inline thread_local Handling being_handled{};

  std::shared_ptr<ServiceActor::ReplyPath> reply_path;
  ReturnAddress from;
  int caller;
  NodeId host;
  View<const Key> keys;
  Values values;
  std::atomic<bool> is_answered = false;
  bool was_answered_in_handler = false;
};

int AnyInquiry::caller() const { return state_->caller; }
NodeId AnyInquiry::node() const { return state_->host; }
std::span<const Key> AnyInquiry::keys() const { return state_->keys.span(); }
const Values& AnyInquiry::values() const { return state_->values; }
void AnyInquiry::fail(const Status& failure) const { state_->fail(failure); }

void AnyInquiry::send(std::string message, const Values& values) const {
  Status status = check_size(message, values);
  if (status.ok()) status = check_values(values, state_->keys.size());
  if (!status.ok()) return fail({Code::service_error, "its answer is wrong: " + status.message()});
  Frame frame;
  frame.header.set_service_reply(std::move(message));
  attach(values, frame);
  state_->send(std::move(frame));
}

ServiceActor::ServiceActor(const Context& context, Endpoint& endpoint,
                           const detail::Additions::ServiceMaker& maker,
                           std::shared_ptr<NodeMetrics::Service> metrics,
                           std::shared_ptr<ReplyPath> reply_path)
    : Actor(context),
      endpoint_(endpoint),
      metrics_(std::move(metrics)),
      reply_path_(std::move(reply_path)),
      service_(maker.make()) {}

ServiceActor::~ServiceActor() {
  const std::scoped_lock lock(reply_path_->mutex);
  reply_path_->actor.reset();
}

void ServiceActor::on(Request& request) {
  if (parked_.has_queue(request.from.peer) || must_wait(request))
    return parked_.park(request.from.peer, request);
  serve(request);
}

void ServiceActor::on(LateAnswer& answer) {
  const auto held = unanswered_.extract({answer.to.peer, answer.to.sequence});
  // It is not held if memory ran out.
  held ? held.mapped()->answer({}, std::move(answer.frame))
       : endpoint_.reply(answer.to, std::move(answer.frame));
}

// If there is no room for the reply, this also arranges to resume when there is.
bool ServiceActor::must_wait(const Request& request) {
  if (endpoint_.has_room_for_reply(request.from)) return false;
  // The endpoint outlives this actor, so its callback may use only the mailbox.
  endpoint_.when_room_for_reply(request.from, [this, &mailbox = context().self] {
    mailbox.deliver(RunTask{[this] { parked_.resume(); }});
  });
  return true;
}

void ServiceActor::serve(const Request& request) {
  if (endpoint_.is_gone(request.from)) return;
  const auto state = make_recycled<AnyInquiry::State>(reply_path_, request);
  if (!request.frame.header.has_service_call() ||
      !check_values(state->values, state->keys.size()).ok())
    return state->fail({Code::protocol_error, "a service cannot make sense of the request"});
  metrics_->set_requests(metrics_->requests() + 1);
  metrics_->set_keys(metrics_->keys() + state->keys.size());

  // Handlers can nest: one that destroys an Rpc runs the loop, and so perhaps another service.
  const auto outer = std::exchange(AnyInquiry::State::being_handled, {state.get(), &endpoint_});
  Status thrown;
  try {
    service_->on_bytes(request.frame.header.service_call().message(), AnyInquiry(state));
  } catch (const Error& error) {
    thrown = error.status();
  } catch (const std::exception& error) {
    thrown = failure(Code::service_error, "the handler threw: {}", error.what());
  } catch (...) {
    thrown = {Code::service_error, "the handler threw"};
  }
  AnyInquiry::State::being_handled = outer;
  if (!thrown.ok()) state->fail(thrown);
  if (state->was_answered_in_handler) return;
  unanswered_[{request.from.peer, request.from.sequence}] =
      held_.hold(request, [weak = std::weak_ptr(state)](HeldRequest&) {
        if (const auto late = weak.lock())
          late->fail({Code::timed_out, "the service did not answer in time"});
      });
}

HostedServices::HostedServices(Runtime& runtime, Loop& loop, Endpoint& endpoint, Role role) {
  std::set<std::uint64_t> streams;
  for (const detail::Additions::ServiceMaker& maker : runtime.extensions().services) {
    if (maker.role != role) continue;
    validate_name("service", maker.name).value();
    const std::uint64_t stream = stream_of_service(maker.name);
    if (!streams.insert(stream).second)
      fail(Code::invalid_argument, "service {:?} is added twice for one role", maker.name);
    const std::shared_ptr<NodeMetrics::Service> counters(metrics_, metrics_->add_services());
    counters->set_name(printable(maker.name));
    const auto path = std::make_shared<ServiceActor::ReplyPath>();
    endpoint.route(
        stream,
        path->actor.emplace(runtime.spawn<ServiceActor>(loop, endpoint, maker, counters, path))
            .recipient());
  }
}

}  // namespace shardwire

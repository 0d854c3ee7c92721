#include "actors/service/service_actor.hpp"

#include "actors/service/service_codec.hpp"
#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

using detail::AnyInquiry;

struct AnyInquiry::State {
  State(std::shared_ptr<ServiceActor::Door> its_door, const Request& request)
      : door(std::move(its_door)),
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
  // NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out.
  ~State() {
    if (!is_answered) fail({Code::service_error, "the service let go of the call unanswered"});
  }

  void fail(const Status& failure) {
    Frame frame;
    // What a handler did before it failed is not known here.
    *frame.header.mutable_failure() =
        to_wire(Status(failure.ok() ? Code::service_error : failure.code(),
                       failure.message().substr(0, max_message_bytes), true));
    send(std::move(frame));
  }

  void send(Frame&& frame) {
    if (is_answered.exchange(true)) return;
    if (being_handled.state == this) return being_handled.endpoint->reply(from, std::move(frame));
    const std::scoped_lock lock(door->mutex);
    if (door->actor) door->actor->send(LateAnswer{from, std::move(frame)});
  }

  /// The call whose handler this thread is in. Its answer need not go through the mailbox.
  struct Handling {
    const State* state;
    Endpoint* endpoint;
  };
  static inline thread_local Handling being_handled{};

  std::shared_ptr<ServiceActor::Door> door;
  ReturnAddress from;
  int caller;
  NodeId host;
  View<const Key> keys;
  Values values;
  std::atomic<bool> is_answered = false;
};

int AnyInquiry::caller() const { return state_->caller; }
NodeId AnyInquiry::node() const { return state_->host; }
std::span<const Key> AnyInquiry::keys() const { return state_->keys.span(); }
const Values& AnyInquiry::values() const { return state_->values; }
void AnyInquiry::fail(const Status& failure) const { state_->fail(failure); }

void AnyInquiry::send(std::string message, const Values& values) const {
  Status verdict = check_size(message, values);
  if (verdict.ok()) verdict = check_values(values, state_->keys.size());
  if (!verdict.ok())
    return fail({Code::service_error, "its answer is wrong: " + verdict.message()});
  Frame frame;
  frame.header.set_service_reply(std::move(message));
  attach(values, frame);
  state_->send(std::move(frame));
}

ServiceActor::ServiceActor(Context context, Endpoint& endpoint,
                           const detail::Additions::ServiceMaker& maker,
                           std::shared_ptr<wire::NodeSurvey::Service> served)
    : Actor(std::move(context)),
      endpoint_(endpoint),
      served_(std::move(served)),
      service_(maker.make()) {
  door_->actor = self();
}

ServiceActor::~ServiceActor() {
  const std::scoped_lock lock(door_->mutex);
  door_->actor.reset();
}

void ServiceActor::on(LateAnswer& answer) {
  deadlines_.erase({answer.to.peer, answer.to.sequence});
  endpoint_.reply(answer.to, std::move(answer.frame));
}

void ServiceActor::on(Request& request) {
  if (waiting_.contains(request.from.peer) || await_room_for(request))
    return waiting_[request.from.peer].push_back(std::move(request));
  handle(request);
}

/// Returns false if there is room for its reply already. Else the caller's alarm will come.
bool ServiceActor::await_room_for(const Request& request) {
  if (endpoint_.has_room_for_reply(request.from)) return false;
  endpoint_.when_room_for_reply(
      request.from, [actor = self(), caller = request.from.peer] { actor.send(Alarm{caller}); });
  return true;
}

void ServiceActor::on(Alarm& alarm) {
  const auto queue = waiting_.find(alarm.id);
  if (queue == waiting_.end() || await_room_for(queue->second.front())) return;
  const Request request = std::move(queue->second.front());
  queue->second.pop_front();
  if (queue->second.empty()) {
    waiting_.erase(queue);
  } else {
    self().send(Alarm{alarm.id});
  }
  handle(request);
}

void ServiceActor::handle(const Request& request) {
  if (endpoint_.is_gone(request.from)) return;
  const auto state = make_recycled<AnyInquiry::State>(door_, request);
  if (!request.frame.header.has_service_call() ||
      !check_values(state->values, state->keys.size()).ok()) {
    return state->fail({Code::protocol_error, "a service cannot make sense of the request"});
  }
  served_->set_requests(served_->requests() + 1);
  served_->set_keys(served_->keys() + state->keys.size());
  // A handler that drops an Rpc runs the loop, and so perhaps another service's handler.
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
  if (state->is_answered) return;
  deadlines_[{request.from.peer, request.from.sequence}] =
      loop().at(request.from.answer_by, [kept = std::weak_ptr(state)] {
        if (const auto late = kept.lock())
          late->fail({Code::timed_out, "the service did not answer in time"});
      });
}

HostedServices::HostedServices(Runtime& runtime, Loop& loop, Endpoint& endpoint, Role role,
                               const std::shared_ptr<wire::NodeSurvey>& served) {
  for (const detail::Additions::ServiceMaker& maker : runtime.extensions().services) {
    if (maker.role != role) continue;
    validate_name("service", maker.name).value();
    const std::uint64_t stream = stream_of_service(maker.name);
    if (actors_.contains(stream))
      fail(Code::invalid_argument, "service {:?} is added twice for one role", maker.name);
    const std::shared_ptr<wire::NodeSurvey::Service> its(served, served->add_services());
    its->set_name(printable(maker.name));
    const Mailbox actor = runtime.spawn<ServiceActor>(loop, endpoint, maker, its);
    endpoint.route(stream, actors_.emplace(stream, actor).first->second);
  }
}

}  // namespace shardwire

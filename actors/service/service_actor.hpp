#pragma once

#include <shardwire/service.hpp>

#include "actors/actor/held_request.hpp"
#include "actors/actor/parked_requests.hpp"
#include "actors/runtime/runtime.hpp"

namespace shardwire {

/// To a service's actor, from any thread: the answer to a call whose handler has returned.
struct LateAnswer {
  ReturnAddress to;
  Frame frame;
};

/// Runs one instance of a user's service, on the loop and the links of the node that hosts it.
class ServiceActor final : public Actor {
 public:
  using Handle = shardwire::Handle<Request, LateAnswer>;

  /// Where late answers go. It is emptied when the actor ends, because a user's thread may hold on
  /// to a call for longer than the actor's loop exists.
  struct ReplyPath {
    std::mutex mutex;
    std::optional<Handle> actor;
  };

  ServiceActor(const Context& context, Endpoint& endpoint,
               const detail::Additions::ServiceMaker& maker,
               std::shared_ptr<NodeMetrics::Service> metrics,
               std::shared_ptr<ReplyPath> reply_path);
  ~ServiceActor() override;

  using Actor::on;
  void on(Request& request) override;
  void on(LateAnswer& answer);
  void on(Stop& stop) override { log().error("a service lost a call: {}", stop.cause.message()); }

 private:
  bool must_wait(const Request& request);
  void serve(const Request& request);

  Endpoint& endpoint_;
  std::shared_ptr<NodeMetrics::Service> metrics_;
  std::shared_ptr<ReplyPath> reply_path_;
  HeldRequests held_{context(), endpoint_};
  /// The calls that the service will answer later, by caller and sequence number.
  std::map<std::pair<PeerId, std::uint64_t>, std::unique_ptr<HeldRequest>> unanswered_;
  /// By caller, the calls that wait until it has acknowledged our earlier replies.
  ParkedRequests parked_{context(), std::bind_front(&ServiceActor::must_wait, this),
                         std::bind_front(&ServiceActor::serve, this)};
  std::unique_ptr<detail::AnyService> service_;
};

/// The services of one scheduler, shard or worker.
class HostedServices {
 public:
  /// Spawns the services that the extensions have for `role`, and routes their calls to them.
  /// Throws `Error`, or what a service's constructor throws.
  HostedServices(Runtime& runtime, Loop& loop, Endpoint& endpoint, Role role);

  bool empty() const { return metrics_->services().empty(); }
  /// Holds only the services' counters.
  std::shared_ptr<const NodeMetrics> metrics() const { return metrics_; }
  /// The answer to a service call that was routed to none of them.
  static Status no_such_service() { return {Code::not_found, "it has no such service"}; }

 private:
  std::shared_ptr<NodeMetrics> metrics_ = std::make_shared<NodeMetrics>();
};

}  // namespace shardwire

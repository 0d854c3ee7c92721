#pragma once

#include <shardwire/service.hpp>

#include "actors/runtime/runtime.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Runs one instance of a user's service, on the loop and the links of its host.
class ServiceActor final : public Actor {
 public:
  /// The way for late answers. It closes with the actor, whose loop may end before their threads.
  struct Door {
    std::mutex mutex;
    std::optional<Mailbox> actor;
  };

  ServiceActor(Context context, Endpoint& endpoint, const detail::Additions::ServiceMaker& maker,
               std::shared_ptr<wire::NodeSurvey::Service> served);
  ~ServiceActor() override;

  using Actor::on;
  void on(Request& request) override;
  void on(LateAnswer& answer) override;
  void on(Alarm& alarm) override;
  void on(Stop& stop) override { log().error("a service lost a call: {}", stop.cause.message()); }

 private:
  bool await_room_for(const Request& request);
  void handle(const Request& request);

  Endpoint& endpoint_;
  std::shared_ptr<wire::NodeSurvey::Service> served_;
  std::shared_ptr<Door> door_ = std::make_shared<Door>();
  std::unique_ptr<detail::AnyService> service_;
  /// Of the calls that it keeps, by peer and number. Each holds credit until it is answered.
  std::map<std::pair<PeerId, std::uint64_t>, Timer> deadlines_;
  /// By caller, the calls that wait until its earlier replies have arrived.
  std::map<PeerId, std::deque<Request>> waiting_;
};

/// The services of one host.
class HostedServices {
 public:
  /// Spawns those that the extensions have for the role. Throws `Error`, or what a service's
  /// constructor throws. They count their requests in `served`.
  HostedServices(Runtime& runtime, Loop& loop, Endpoint& endpoint, Role role,
                 const std::shared_ptr<wire::NodeSurvey>& served);

  bool empty() const { return actors_.empty(); }

  /// The answer to a call that none of them has taken.
  static Status no_such_service() { return {Code::not_found, "it has no such service"}; }

 private:
  std::map<std::uint64_t, Mailbox> actors_;  // By stream.
};

}  // namespace shardwire

#pragma once

#include <shardwire/service.hpp>

#include "actors/runtime/runtime.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Runs one instance of a user's service, on the loop and the links of its host.
class ServiceActor final : public Actor {
 public:
  ServiceActor(Context context, Endpoint& endpoint, const Extensions::ServiceMaker& maker)
      : Actor(std::move(context)), endpoint_(endpoint), service_(maker.make()) {}

  using Actor::on;
  void on(Request& request) override;
  void on(LateAnswer& answer) override { endpoint_.reply(answer.to, std::move(answer.frame)); }
  void on(Stop& stop) override { log().error("a service lost a call: {}", stop.cause.message()); }

 private:
  Endpoint& endpoint_;
  std::unique_ptr<AnyService> service_;
};

/// The services of one host.
class HostedServices {
 public:
  /// Spawns those that the extensions have for the role. Throws `Error`, or what a service's
  /// constructor throws.
  HostedServices(Runtime& runtime, Loop& loop, Endpoint& endpoint, Role role);

  bool empty() const { return actors_.empty(); }

  /// The answer to a call that none of them has taken.
  static Status no_such_service() { return {Code::not_found, "it has no such service"}; }

 private:
  std::map<std::uint64_t, Mailbox> actors_;  // By stream.
};

}  // namespace shardwire

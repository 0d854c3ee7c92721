#pragma once

#include "actors/actor/actor.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// A worker's links to other workers, which collectives and services share. The worker listens only
/// once it needs to, and dials another worker only when it has something to send to it.
class PeerConnections {
 public:
  using WithLink = std::function<void(const Result<PeerId>&)>;

  /// `uplink` is the worker's endpoint for the scheduler and the shards.
  PeerConnections(const Context& context, Endpoint& uplink, PeerId scheduler)
      : context_(context),
        uplink_(uplink),
        scheduler_(scheduler),
        endpoint_(context.loop, *context.settings.token, context.self, uplink.incarnation()) {}

  Endpoint& endpoint() { return endpoint_; }

  /// Starts to listen, and tells the scheduler where. The reply lists the workers that have gone or
  /// were replaced, and later changes arrive as posts. Throws `Error`.
  void announce(Continuation then);
  /// Tells the other workers, through the scheduler, not to wait for this one in collectives.
  void report_failure(const Status& cause);

  /// Asks the scheduler for a worker's addresses. It answers once that worker listens or has gone.
  void find(int rank, Continuation then);
  /// Returns the link to that worker, and dials it if there is none.
  Result<PeerId> dial(int rank, const wire::Addresses& addresses);
  /// Calls `then` with the link to a worker that hosts services, or with the reason there is none.
  /// Successful calls for one rank run in order, at once if the link exists.
  void connect_for_service(int rank, Time deadline, WithLink then);
  bool is_host(int rank) const { return links_.contains(rank) && links_.at(rank).is_host; }

  /// Closes the link that we dialed to a worker. The next use looks for its replacement.
  void drop(int rank, const Status& cause);
  void on_lost(PeerId peer);

  /// While set, a silent link counts as stalled even if we await no reply on it. Another worker may
  /// be sending on a link that we dialed, and only we can dial it again.
  bool expects_requests = false;
  bool hosts_services = false;

 private:
  struct Dialed {
    PeerId peer;
    bool is_host = false;  // Its services were called, so the scheduler will report its death.
  };

  Address address_to_bind() const;
  void on_host_found(int rank, std::uint64_t lookup, const Reply& reply);

  const Context& context_;
  Endpoint& uplink_;
  PeerId scheduler_;
  Endpoint endpoint_;
  std::map<int, Dialed> links_;
  std::map<int, std::map<std::uint64_t, WithLink>> host_lookups_;  // By rank, in order.
  std::uint64_t last_lookup_ = 0;
  bool watches_for_stalls_ = false;
};

}  // namespace shardwire

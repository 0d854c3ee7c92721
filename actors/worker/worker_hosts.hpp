#pragma once

#include "actors/actor/actor.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// A worker's links to the workers whose services it calls. It asks the scheduler where one is
/// when it first has a request for it, and again after losing it.
class WorkerHosts {
 public:
  WorkerHosts(const Context& context, Endpoint& endpoint, PeerId scheduler)
      : context_(context), endpoint_(endpoint), scheduler_(scheduler) {}

  /// Gives no ticket while the request waits for the scheduler's answer.
  std::optional<Ticket> request(std::uint32_t rank, Outgoing&& request);

  static bool owns(const Reply& reply) { return reply.tag.call == lookup_tag; }
  /// Takes the scheduler's answer, and has `send` make the requests that waited.
  void on(const Reply& reply, const std::function<void(PeerId, Outgoing&&)>& send);
  void on(const PeerLost& lost);
  void on(const wire::WorkerNews& death);

 private:
  static constexpr std::uint64_t lookup_tag = -1;

  struct Waiting {
    std::uint32_t rank;
    Outgoing request;
  };

  const Context& context_;
  Endpoint& endpoint_;
  PeerId scheduler_;
  std::map<std::uint32_t, PeerId> peers_;
  std::map<std::size_t, Waiting> waiting_;  // By the number of its own lookup.
  std::size_t lookups_ = 0;
};

}  // namespace shardwire

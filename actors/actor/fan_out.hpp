#pragma once

#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Sends requests to several peers at once, and goes on when each has its reply. They have no
/// deadlines: a peer that never answers is declared dead in the end.
class FanOut {
 public:
  struct Ask {
    PeerId peer;
    wire::Header request;
  };
  /// In the order of the requests.
  using Replies = std::vector<Reply>;
  using Then = std::function<void(Replies&)>;

  explicit FanOut(Endpoint& endpoint) : endpoint_(endpoint) {}

  static std::vector<Ask> ask_all(const std::vector<PeerId>& peers, const wire::Header& request);

  /// Returns the round's id. With nobody to ask, `then` runs at once, and the id is 0.
  std::uint64_t start(std::vector<Ask> asks, Then then);
  /// Its requests still arrive.
  void forget(std::uint64_t id) { open_.erase(id); }
  /// The name of a peer that has not answered yet.
  std::string awaited(std::uint64_t id) const;

  static bool owns(const Reply& reply) { return reply.tag.call >> 62U == 1; }
  void on(Reply& reply);

 private:
  struct Round {
    std::map<std::size_t, PeerId> awaited;
    Replies replies;
    Then then;
  };

  Endpoint& endpoint_;
  std::map<std::uint64_t, Round> open_;
  std::uint64_t last_id_ = std::uint64_t{1} << 62U;
};

}  // namespace shardwire

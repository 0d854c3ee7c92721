#pragma once

#include "actors/actor/actor.hpp"
#include "actors/protocol/replication.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Sends requests to shards that have replicas. It gives each request a write id, keeps it until it
/// is answered, and sends it again to each new primary. So the sender sees a failover as a delay.
class PrimaryLinks final : TicketIssuer {
 public:
  PrimaryLinks(const Context& context, Endpoint& endpoint)
      : context_(context), endpoint_(endpoint) {}

  void set_rank(std::uint32_t rank) { rank_ = rank; }
  std::uint32_t rank() const { return rank_; }
  bool is_news(const wire::Primaries::Primary& primary) const;
  /// `peer` is the link to the primary's host, unless the shard has an outage.
  void adopt(const wire::Primaries::Primary& primary, PeerId peer);
  /// Call when the same primary is on another link.
  void redirect(ShardId id, PeerId peer) { resend(id, peer, false); }

  /// The continuation must be the context's actor's. The request waits if the shard is unknown.
  Ticket request(ShardId id, Outgoing&& request);

 private:
  struct Open {
    Outgoing request;
    MutableBytes shared_loan{};
    Ticket attempt{};  // Empty while it waits for a new primary.
    bool may_be_executed = false;
    Status last_failure{};  // Why the last attempt failed.
    Alarm deadline{};       // Only while it waits.
  };

  struct Shard {
    PeerId peer = 0;
    std::uint64_t term = 0;
    std::uint64_t first_term = 0;
    std::uint64_t resends = 0;  // Tells the replies to earlier attempts apart.
    Status outage;
    RecycledMap<std::uint64_t, Open> open;  // By write id.
  };

  bool withdraw(std::uint64_t id, std::uint64_t number) override;
  void revoke_loan(std::uint64_t id, std::uint64_t number) override;

  void resend(ShardId id, PeerId peer, bool has_lost_write_ids);
  void send(ShardId id, Shard& shard, std::uint64_t number, Open& open);
  void await_primary(ShardId id, std::uint64_t number, Open& open);
  void on_reply(ShardId id, std::uint64_t resends, std::uint64_t number, Reply& reply);
  static void recall(Open& open);
  static void give_up(Open& open, const Status& cause);

  const Context& context_;
  Endpoint& endpoint_;
  std::uint32_t rank_ = scheduler_write_rank;
  std::uint64_t last_number_ = 0;
  std::map<ShardId, Shard> shards_;
};

}  // namespace shardwire

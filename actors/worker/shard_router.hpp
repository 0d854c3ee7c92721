#pragma once

#include "actors/worker/open_tables.hpp"
#include "actors/worker/shard_links.hpp"
#include "actors/worker/split_request.hpp"

namespace shardwire {

/// Gets a worker's table requests to the shards that own their rows, in order, while rows move.
///
/// A shard that refuses one request for its routing epoch refuses all later ones of that epoch. So
/// after a refusal or a new roster, nothing is sent until the roster is new enough and all open
/// requests are answered. The refused and the held requests then go out in their calls' order.
class ShardRouter {
 public:
  /// A call's id, and the number of one of its parts.
  using PartId = std::pair<std::uint64_t, std::size_t>;
  using OnSent = std::function<void(PartId, const Ticket&)>;

  /// `on_sent` gets the ticket of a request that was held, and then sent as it was.
  ShardRouter(const Context& context, ShardLinks& links, OpenTables& tables, OnSent on_sent)
      : context_(context),

        links_(links),
        tables_(tables),
        on_sent_(std::move(on_sent)) {}

  /// Returns an empty ticket if the request is held. Either way, its reply must be passed to
  /// `on_reply` or, if it brings the request back, to `resend`.
  Ticket send(PartId id, Part&& part, const Call& call);
  void on_reply(PartId id);
  void resend(PartId id, Reply& refusal, Continuation then, const Call& call);
  /// Forgets a call, whose `tickets` the caller has withdrawn. Returns whether the rest of it may
  /// have been executed.
  bool withdraw(std::uint64_t call, std::size_t tickets);

  /// Call when the links have adopted a roster. `then` runs once no request of an earlier routing
  /// epoch is open.
  void on_roster(Task then);

 private:
  using Items = SplitRequest::Items;

  struct Piece {
    Items items;
    Ticket ticket;
    std::size_t bytes;
  };

  /// A part that is held, or was split. It stays until `on_reply` or `withdraw`.
  struct ReroutedPart {
    Part part;
    Shards scope_shards;
    std::unique_ptr<SplitRequest> split{};
    // The items to execute, and those that their last owner executed, which are only read again.
    std::array<Items, 2> unsent{};
    std::map<std::uint64_t, Piece> pieces{};
    Status status{};
    bool may_have_applied = false;
    Alarm deadline{};
  };

  bool is_holding() const { return must_settle_ || !queue_.empty(); }
  Ticket send_whole(Part&& part);
  ReroutedPart& hold(PartId id, Part&& part, const Call& call);
  void split(ReroutedPart& rerouted);
  void take_refusal(PartId id, ReroutedPart& rerouted, const Items& items, const Reply& refusal);
  void advance();
  void dispatch(PartId id, ReroutedPart& rerouted);
  void on_piece_reply(PartId id, std::uint64_t number, const Reply& reply);
  void time_out(PartId id);
  void withdraw_pieces(ReroutedPart& rerouted);
  void finish(PartId id, ReroutedPart& rerouted, Reply::Fate fate);

  const Context& context_;
  ShardLinks& links_;
  OpenTables& tables_;
  OnSent on_sent_;

  std::uint64_t epoch_ = 0;         // That of all open requests.
  std::uint64_t needed_epoch_ = 0;  // The lowest that no shard has refused.
  std::size_t open_requests_ = 0;
  bool must_settle_ = false;
  std::vector<Task> when_settled_;
  std::map<PartId, ReroutedPart> rerouted_parts_;
  std::set<PartId> queue_;  // The detours that have something to send.
  std::size_t piece_bytes_ = 0;
  std::uint64_t last_piece_ = 0;
};

}  // namespace shardwire

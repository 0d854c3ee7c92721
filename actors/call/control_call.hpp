#pragma once

#include "actors/call/call.hpp"
#include "actors/protocol/cancellation.hpp"

namespace shardwire {

/// A call whose requests and replies are only headers.
class ControlCall : public Call {
 public:
  ControlCall(std::shared_ptr<CallOwner> owner, Kind kind, std::string subject, CallOptions options)
      : Call(std::move(owner), kind, options.timeout), subject_(std::move(subject)) {}

  void ask_scheduler(const wire::Header& request) {
    add_part(Part::scheduler).frame.header = scheduler_request_ = request;
  }

  /// The request is about the partitions that this shard has in `shards`, even if they move.
  void ask_shard(const wire::Header& request, const Shards& shards, std::uint32_t shard) {
    scope_shards = shards;
    wire::Scope& scope = *(add_part(shard).frame.header = request).mutable_scope();
    scope.set_routing_epoch(shards->epoch);
    scope.set_shard(shard);
  }

  void ask_shards(const wire::Header& request, const Shards& shards) {
    for (std::uint32_t shard = 0; shard < shards->map.shards(); ++shard)
      ask_shard(request, shards, shard);
  }

  /// Valid once the call has succeeded. In no particular order.
  const std::vector<wire::Header>& replies() const { return replies_; }

  Status absorb(std::size_t /*part*/, Frame& reply) override {
    replies_.push_back(std::move(reply.header));
    return {};
  }

  std::optional<wire::Header> cancellation(const Status& cause, bool was_sent) const override {
    return cancellation_of(scheduler_request_, cause, was_sent);
  }

 private:
  std::string subject() const override { return subject_; }

  std::string subject_;
  wire::Header scheduler_request_;
  std::vector<wire::Header> replies_;
};

}  // namespace shardwire

// The `SplitRequest` for a count, a scan, a clear, a ping, or the discarding of staged gradients.
#include "actors/worker/split_request.hpp"

namespace shardwire {
namespace {

class SplitScope final : public SplitRequest {
 public:
  SplitScope(wire::Header request, const Routing& routing, const ShardMap& map)
      : request_(std::move(request)), partitioner_(routing, map.partitions()) {
    const ScanPosition start = std::max(request_.scan_from(), request_.scan_with_state_from());
    for (auto i = static_cast<std::uint32_t>(start >> position_bits); i < map.partitions(); ++i) {
      if (map.owner_of(partitioner_, i) == request_.scope().shard()) partitions_.push_back(i);
    }
    // What the delivery layer added belongs to the first attempt.
    request_.clear_also_answered();
    request_.clear_patience_us();
  }

  Items all_items() const override { return partitions_; }

  // A scan returns one batch, so it asks only the owner of its next partitions.
  std::map<std::uint32_t, Items> by_owner(const Items& items, const ShardMap& map) const override {
    std::map<std::uint32_t, Items> owners;
    for (const std::uint32_t partition : items) {
      const std::uint32_t owner = map.owner_of(partitioner_, partition);
      if (is_scan() && !owners.empty() && !owners.contains(owner)) break;
      owners[owner].push_back(partition);
    }
    return owners;
  }

  Outgoing piece(const Items& items, std::uint64_t epoch, bool /*was_executed*/) const override {
    Outgoing request{{request_}};
    request.frame.header.mutable_scope()->set_routing_epoch(epoch);
    request.frame.header.mutable_scope()->mutable_partitions()->Add(items.begin(), items.end());
    return request;
  }

  Status absorb(const Items& items, const Frame& reply) override {
    wire::Header& merged = reply_.header;
    if (reply.header.has_row_count())
      merged.set_row_count(merged.row_count() + reply.header.row_count());
    if (reply.header.has_furthest_step())
      merged.set_furthest_step(std::max(merged.furthest_step(), reply.header.furthest_step()));
    if (!is_scan()) return {};
    reply_ = reply;
    const auto next = std::ranges::upper_bound(partitions_, items.back());
    const bool is_past_items = reply.header.scan_next() >> position_bits > items.back();
    if (reply.header.scan_next() == 0 || is_past_items)
      merged.set_scan_next(next == partitions_.end() ? 0 : ScanPosition{*next} << position_bits);
    return {};
  }

  Frame merged_reply() override { return std::move(reply_); }

 private:
  bool is_scan() const { return request_.has_scan_from() || request_.has_scan_with_state_from(); }

  wire::Header request_;
  Partitioner partitioner_;
  Items partitions_;
  Frame reply_;
};

}  // namespace

std::unique_ptr<SplitRequest> split_scope(const wire::Header& request, const Routing& routing,
                                          const ShardMap& map) {
  return std::make_unique<SplitScope>(request, routing, map);
}

}  // namespace shardwire

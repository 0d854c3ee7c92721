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

  void ask_shards(const wire::Header& request, std::size_t shards) {
    for (std::size_t shard = 0; shard < shards; ++shard) add_part(shard).frame.header = request;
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

#pragma once

#include "actors/streams.hpp"
#include "actors/worker/call.hpp"
#include "proto/failure.hpp"

namespace shardwire {

/// A call whose requests and replies are only headers.
class ControlCall : public Call {
 public:
  ControlCall(std::shared_ptr<Session> session, Kind kind, std::string subject, CallOptions options)
      : Call(std::move(session), kind, options.timeout), subject_(std::move(subject)) {}

  void ask_scheduler(const wire::Header& request) { add_part({.frame = {request}}); }

  void ask_shards(const wire::Header& request, std::size_t shards) {
    for (std::size_t shard = 0; shard < shards; ++shard) add_part({shard, {request}});
  }

  /// Once it has ended well. In no particular order.
  const std::vector<wire::Header>& replies() const { return replies_; }

  Status absorb(std::size_t /*part*/, Frame& reply) override {
    replies_.push_back(std::move(reply.header));
    return {};
  }

 private:
  std::string subject() const override { return subject_; }

  std::string subject_;
  std::vector<wire::Header> replies_;
};

/// Enters a barrier, and fails its generation for everyone if it is given up.
class BarrierCall final : public ControlCall {
 public:
  BarrierCall(std::shared_ptr<Session> session, std::string_view name, CallOptions options)
      : ControlCall(std::move(session), Kind::flush, fmt::format("barrier {:?}", name), options),
        name_(name) {}

  /// `entry` tells this call from the worker's others at the barrier. Count 0 means all workers.
  void enter(std::uint64_t entry, std::uint32_t count) {
    entry_ = entry;
    wire::Header request;
    request.set_stream(barrier_stream);
    request.mutable_enter_barrier()->set_name(name_);
    request.mutable_enter_barrier()->set_count(count);
    request.mutable_enter_barrier()->set_call(entry_);
    ask_scheduler(request);
  }

  std::optional<Frame> retraction(const Status& cause) const override {
    Frame request;
    request.header.set_stream(barrier_stream);
    request.header.mutable_abort_barrier()->set_name(name_);
    request.header.mutable_abort_barrier()->set_call(entry_);
    *request.header.mutable_abort_barrier()->mutable_cause() = to_wire(cause);
    return request;
  }

 private:
  std::string name_;
  std::uint64_t entry_ = 0;
};

}  // namespace shardwire

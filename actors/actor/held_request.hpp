#pragma once

#include "actors/actor/actor.hpp"
#include "actors/protocol/cancellation.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

class HeldRequest;

/// Holds an actor's requests that cannot be answered yet, and passes cancellations on to them. It
/// must outlive those requests.
class HeldRequests {
 public:
  using OnDeadline = std::function<void(HeldRequest&)>;
  using OnCancel = std::function<void(HeldRequest&, const Status& cause)>;

  HeldRequests(const Context& context, Endpoint& endpoint)
      : context_(context), endpoint_(endpoint) {}

  /// Unless the request is answered or destroyed first, `on_deadline` runs just before its sender
  /// would time out, so that it can answer with the reason. `on_cancel` runs if its sender cancels
  /// it. Either may destroy the request.
  std::unique_ptr<HeldRequest> hold(const Request& request, OnDeadline on_deadline,
                                    OnCancel on_cancel = nullptr);
  /// Handles and answers a request that `cancellation_of` made.
  void cancel(const Request& cancellation);

 private:
  friend class HeldRequest;
  using Index = std::multimap<std::pair<PeerId, CancellationKey>, HeldRequest*>;

  const Context& context_;
  Endpoint& endpoint_;
  Index cancellable_;
};

/// A request that waits for a condition, until its deadline or until its sender cancels it.
class HeldRequest {
 public:
  HeldRequest(HeldRequests& owner, const ReturnAddress& from) : owner_(owner), from_(from) {}
  HeldRequest(const HeldRequest&) = delete;
  HeldRequest& operator=(const HeldRequest&) = delete;
  ~HeldRequest() { commit(); }

  const ReturnAddress& from() const { return from_; }
  PeerId sender() const { return from_.peer; }
  bool is_answered() const { return is_answered_; }

  /// Replies with `reply`, or with `status` if that is a failure. Only the first answer counts.
  void answer(const Status& status, Frame reply = {});
  /// From now on, ignores the deadline and cancellations.
  void commit();

  /// Runs with the answer. It is how a sender in this process, which has no link, gets that.
  std::function<void(const Status&)> on_answer;

 private:
  friend class HeldRequests;

  HeldRequests& owner_;
  ReturnAddress from_;
  Alarm deadline_;
  HeldRequests::OnCancel on_cancel_;
  std::optional<HeldRequests::Index::iterator> index_entry_;
  bool is_answered_ = false;
};

/// Held requests that all get the same answer.
class Waiters {
 public:
  void add(std::unique_ptr<HeldRequest> request) {
    while (!all_.empty() && all_.front()->is_answered()) all_.pop_front();  // They have timed out.
    all_.push_back(std::move(request));
  }
  void answer(const Status& status, const Frame& reply) const {
    for (const auto& request : all_) request->answer(status, reply);
  }

 private:
  std::deque<std::unique_ptr<HeldRequest>> all_;
};

}  // namespace shardwire

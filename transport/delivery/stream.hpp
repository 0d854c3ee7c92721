// The two ends of a stream, which together deliver each request once however often links break.
//
// The sender keeps a request until it is answered, and sends all that it keeps over each new link.
// The receiver keeps an answer until a later request says that it has arrived. Credit bounds both.
#pragma once

#include <shardwire/broker/frame.hpp>

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "storage/memory/recycler.hpp"

namespace shardwire {

/// Carries the requests that the delivery layer makes and answers by itself.
inline constexpr std::uint64_t delivery_stream = 7;

/// The limit on the cost of a stream's unanswered requests. A request costs its payload in both
/// directions plus `request_overhead_bytes`. One request of any cost may always be sent.
inline constexpr std::size_t stream_credit_bytes = std::size_t{4} << 20U;
inline constexpr std::size_t request_overhead_bytes = std::size_t{4} << 10U;

/// Once received posts have cost this much, they are acknowledged along with the next request to
/// their sender, which saves a system call at each end. At four times as much, it is done at once.
inline constexpr std::size_t acknowledged_post_bytes = std::size_t{96} << 10U;

/// The size of a reply is not known in advance, so credit cannot cover it. A sender that has
/// received this much acknowledges it at once, without waiting for its next request.
inline constexpr std::size_t acknowledged_reply_bytes = stream_credit_bytes / 2;

/// The bytes kept to resend a reply. Its first part holds rows, which are read again instead.
inline std::size_t kept_bytes_of(const Frame& reply) {
  return reply.parts[1].size() + reply.parts[2].size() + reply.header.service_reply().size() +
         (reply.header.has_failure() ? reply.header.failure().message().size() : 0);
}

/// Refers to requests by their ticket numbers.
struct SendingEnd {
  // Requests get their sequence number when they are sent, so a withdrawn one leaves no gap.
  RecycledSet<std::uint64_t> waiting;
  RecycledMap<std::uint64_t, std::uint64_t> under_way;  // By sequence number.
  std::vector<std::uint64_t> answered;                  // Since the last request was sent.
  std::size_t answered_bytes = 0;  // What the receiver keeps for those replies.
  std::size_t credit_used = 0;
  std::uint64_t last_sent = 0;
  bool was_used = true;  // Since idle streams were last looked for.

  bool has_credit_for(std::size_t cost) const {
    return credit_used == 0 || credit_used + cost <= stream_credit_bytes;
  }

  /// Gives the request its sequence number, and acknowledges in it the replies that have arrived.
  void enter(std::uint64_t ticket, std::size_t cost, wire::Header& request) {
    credit_used += cost;
    under_way.emplace_hint(under_way.end(), ++last_sent, ticket);
    request.set_sequence(last_sent);
    request.set_answered_through(under_way.begin()->first - 1);
    for (const std::uint64_t sequence : answered) {
      if (sequence > request.answered_through())
        request.mutable_also_answered()->add_numbers(sequence);
    }
    answered.clear();
    answered_bytes = 0;
    was_used = true;
  }
};

class ReceivingEnd {
 public:
  struct Answer {
    Answer(Frame&& frame, bool with_rows) : reply(std::move(frame)), had_rows(with_rows) {}

    /// Without its first part, which holds rows. Reading those again costs less than keeping them.
    Frame reply;
    bool had_rows;
  };

  struct Arrival {
    enum class Kind : std::uint8_t { fresh, repeat, after_gap, past_credit };
    Kind kind;
    /// For a repeat. Null if it is still being worked on, or its answer is known to have arrived.
    const Answer* answer = nullptr;
  };

  /// `is_restored`: an earlier process may have received and answered any of the earlier requests.
  Arrival receive(const wire::Header& request, bool is_restored = false) {
    while (!kept_.empty() && kept_.begin()->first <= request.answered_through())
      release(kept_.begin());
    for (const std::uint64_t sequence : request.also_answered().numbers())
      release(kept_.find(sequence));
    if (on_room_ && has_room_for_replies()) std::exchange(on_room_, nullptr)();
    // A sender that had forgotten the stream goes on from a higher number.
    last_received_ = std::max(last_received_, request.answered_through());
    if (is_restored && request.sequence() > last_received_)
      last_received_ = request.sequence() - (kept_.contains(request.sequence()) ? 0 : 1);
    if (request.sequence() <= last_received_) {
      const auto kept = kept_.find(request.sequence());
      return {Arrival::Kind::repeat,
              kept != kept_.end() && kept->second ? &*kept->second : nullptr};
    }
    if (request.sequence() != last_received_ + 1) return {Arrival::Kind::after_gap};
    if (request.is_post()) {
      ++last_received_;
      return {Arrival::Kind::fresh};
    }
    if (kept_.size() >= stream_credit_bytes / request_overhead_bytes && !is_restored)
      return {Arrival::Kind::past_credit};
    kept_.emplace_hint(kept_.end(), ++last_received_, std::nullopt);
    return {Arrival::Kind::fresh};
  }

  /// Counts a post, even a repeat. Returns the cost of those that are not acknowledged.
  std::size_t count_post(std::size_t payload_bytes) {
    return unacknowledged_ += payload_bytes + request_overhead_bytes;
  }

  /// Returns the number to acknowledge through.
  std::uint64_t acknowledge_posts() {
    unacknowledged_ = 0;
    return last_received_;
  }

  std::size_t unanswered() const {
    return std::ranges::count_if(kept_, [](const auto& entry) { return !entry.second; });
  }

  std::uint64_t last_received() const { return last_received_; }

  void keep(Frame&& reply) {
    const auto kept = kept_.find(reply.header.sequence());
    if (kept == kept_.end()) return;
    const bool had_rows = !std::exchange(reply.parts[0], {}).empty();
    if (kept->second) kept_bytes_ -= kept_bytes_of(kept->second->reply);
    kept_bytes_ += kept_bytes_of(reply);
    kept->second.emplace(std::move(reply), had_rows);
  }

  /// Notes a request that an earlier process has received.
  void expect_repeat(std::uint64_t sequence) { kept_.try_emplace(sequence); }
  void for_each_answer(const auto& visit) const {
    for (const auto& [sequence, answer] : kept_) {
      if (answer) visit(*answer);
    }
  }

  bool has_room_for_replies() const { return kept_bytes_ < stream_credit_bytes; }
  /// Runs `task` once, when there is room again.
  void when_room_for_replies(std::function<void()> task) { on_room_ = std::move(task); }
  /// Call when the peer is gone, to wake whoever waits for room.
  void end() {
    if (on_room_) std::exchange(on_room_, nullptr)();
  }

 private:
  using Kept = RecycledMap<std::uint64_t, std::optional<Answer>>;

  void release(Kept::iterator kept) {
    if (kept == kept_.end()) return;
    if (kept->second) kept_bytes_ -= kept_bytes_of(kept->second->reply);
    kept_.erase(kept);
  }

  std::uint64_t last_received_ = 0;
  std::size_t unacknowledged_ = 0;
  Kept kept_;
  std::size_t kept_bytes_ = 0;
  std::function<void()> on_room_;
};

}  // namespace shardwire

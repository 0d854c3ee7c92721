// The two ends of a stream, which together deliver each request once however often links break.
//
// The sender keeps a request until it is answered, and sends all that it keeps over each new link.
// The receiver keeps an answer until a later request says that it has arrived. Credit bounds both.
#pragma once

#include <shardwire/broker/frame.hpp>

#include <map>
#include <optional>
#include <set>
#include <vector>

namespace shardwire {

/// A stream may have requests under way that cost this much: their payload both ways, and
/// `request_overhead_bytes` each. One request may always be under way, whatever it costs.
inline constexpr std::size_t stream_credit_bytes = std::size_t{4} << 20U;
inline constexpr std::size_t request_overhead_bytes = std::size_t{4} << 10U;

/// Names requests by their tickets' numbers.
struct SendingEnd {
  // Requests get their sequence number when they are sent, so a withdrawn one leaves no gap.
  std::set<std::uint64_t> waiting;
  std::map<std::uint64_t, std::uint64_t> under_way;  // By sequence number.
  std::vector<std::uint64_t> answered;               // Since the last request was sent.
  std::size_t credit_used = 0;
  std::uint64_t last_sent = 0;
};

class ReceivingEnd {
 public:
  struct Answer {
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

  Arrival receive(const wire::Header& request) {
    for (const std::uint64_t sequence : request.answered()) kept_.erase(sequence);
    if (request.sequence() <= last_received_) {
      const auto kept = kept_.find(request.sequence());
      return {Arrival::Kind::repeat,
              kept != kept_.end() && kept->second ? &*kept->second : nullptr};
    }
    if (request.sequence() != last_received_ + 1) return {Arrival::Kind::after_gap};
    if (kept_.size() >= stream_credit_bytes / request_overhead_bytes)
      return {Arrival::Kind::past_credit};
    kept_.emplace_hint(kept_.end(), ++last_received_, std::nullopt);
    return {Arrival::Kind::fresh};
  }

  void keep(Frame&& reply) {
    const auto kept = kept_.find(reply.header.sequence());
    if (kept == kept_.end()) return;
    const bool had_rows = !std::exchange(reply.parts[0], {}).empty();
    kept->second.emplace(Answer{std::move(reply), had_rows});
  }

 private:
  std::uint64_t last_received_ = 0;
  std::map<std::uint64_t, std::optional<Answer>> kept_;
};

}  // namespace shardwire

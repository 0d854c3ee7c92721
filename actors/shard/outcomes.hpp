#pragma once

#include <shardwire/wire.pb.h>

#include <algorithm>
#include <map>

#include "proto/failure.hpp"

namespace shardwire {

/// How the writes ended that a shard has executed, for as long as their senders may resend them.
class Outcomes {
 public:
  struct Writer {
    std::uint64_t incarnation = 0;
    std::uint64_t first_open = 0;
    std::map<std::uint64_t, wire::Outcome> by_number{};
  };

  /// Keeps the first outcome of each write. Returns false if it had one. Throws std::bad_alloc.
  bool add(const wire::Outcome& outcome) {
    const wire::WriteId& id = outcome.id();
    Writer& writer = by_rank_[id.rank()];
    if (writer.incarnation != id.incarnation()) writer = {id.incarnation()};
    writer.first_open = std::max(writer.first_open, id.first_open());
    const bool is_new = writer.by_number.try_emplace(id.number(), outcome).second;
    writer.by_number.erase(writer.by_number.begin(),
                           writer.by_number.lower_bound(writer.first_open));
    return is_new;
  }

  /// Null if that write was not executed, or `is_given_up`.
  const wire::Outcome* find(const wire::WriteId& id) const {
    const auto& all = writer_of(id).by_number;
    const auto found = all.find(id.number());
    return found == all.end() ? nullptr : &found->second;
  }
  /// Whether its sender no longer waits for it, so that its outcome may be forgotten.
  bool is_given_up(const wire::WriteId& id) const { return id.number() < writer_of(id).first_open; }
  /// Whether a later request of that sender and stream was executed, and so this one too.
  bool is_overtaken(const wire::WriteId& id, std::uint64_t stream) const {
    const auto& all = writer_of(id).by_number;
    return std::any_of(all.upper_bound(id.number()), all.end(), [=](const auto& entry) {
      return entry.second.stream() == stream && !was_misrouted(entry.second);
    });
  }

  const std::map<std::uint32_t, Writer>& by_rank() const { return by_rank_; }

 private:
  static bool was_misrouted(const wire::Outcome& outcome) {
    wire::Header reply;
    return reply.ParseFromString(outcome.reply()) && reply.has_failure() &&
           from_wire(reply.failure()).code() == Code::wrong_shard;
  }

  const Writer& writer_of(const wire::WriteId& id) const {
    static const Writer unknown;
    const auto found = by_rank_.find(id.rank());
    return found != by_rank_.end() && found->second.incarnation == id.incarnation() ? found->second
                                                                                    : unknown;
  }

  std::map<std::uint32_t, Writer> by_rank_;
};

}  // namespace shardwire

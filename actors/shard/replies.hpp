#pragma once

#include "actors/shard/recorder.hpp"

namespace shardwire {

/// The way out for all of a primary's replies. With replicas it records each write's outcome, and
/// has the chain hold each reply until the backups have what it shows.
class Replies {
 public:
  /// `chain` is null without replicas.
  Replies(Endpoint& endpoint, Recorder& recorder, Chain* chain)
      : endpoint_(endpoint), recorder_(recorder), chain_(chain) {}

  /// Call for each request before it is served or parked. Throws std::bad_alloc.
  void expect(const Request& request) {
    if (chain_ != nullptr) add_open(request);
  }
  void reply(const ReturnAddress& to, Frame&& frame = {}) {
    chain_ == nullptr ? endpoint_.reply(to, std::move(frame))
                      : reply_in_chain(to, std::move(frame));
  }
  void reply(const ReturnAddress& to, const Status& status);
  /// Replies with `frame`, unless `status` is a failure.
  void reply(const ReturnAddress& to, const Status& status, Frame&& frame) {
    status.ok() ? reply(to, std::move(frame)) : reply(to, status);
  }
  /// Records that a write has succeeded, although its reply comes later.
  void note_success(const ReturnAddress& from);
  /// For a request whose sender is gone.
  void forget(const ReturnAddress& from) { open_.erase(key_of(from)); }
  /// Answers all open requests with `wrong_term`. Their later replies are dropped.
  void refuse_open();

 private:
  struct Open {
    ReturnAddress from;
    std::optional<wire::WriteId> id{};  // Unless it can always be executed again.
    bool is_pull = false;
  };
  using OpenKey = std::tuple<PeerId, std::uint64_t, std::uint64_t>;

  static OpenKey key_of(const ReturnAddress& from) {
    return {from.peer, from.stream, from.sequence};
  }
  void add_open(const Request& request);
  void record(const Open& open, const Frame& reply);
  void reply_in_chain(const ReturnAddress& to, Frame&& frame);

  Endpoint& endpoint_;
  Recorder& recorder_;
  Chain* chain_;
  RecycledMap<OpenKey, Open> open_;
};

}  // namespace shardwire

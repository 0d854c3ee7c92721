#pragma once

#include <shardwire/scheduler_state.pb.h>

#include <set>

#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Lets a listener's links outlast its process, so that each request in either direction is still
/// executed once. It holds back the endpoint's frames until its owner has stored, along with its
/// own state, the open requests and the unacknowledged replies of each peer. Only headers are
/// stored.
///
/// Each write has a rising *decision* number. A peer names the newest that it has heard of when it
/// dials again, which shows whether the stored state is outdated.
class DurableLinks {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    /// Calls for `take_batch`, after the messages that the endpoint has delivered so far.
    /// `covers_new_mail`: the change depends on such a message, and not on one already handled.
    virtual void on_change(bool covers_new_mail) = 0;
    /// A node has dialed that this state does not fit. It will go on dialing.
    virtual void on_unknown_peer(const Status& cause, bool is_of_this_job) = 0;
  };

  struct Batch {
    std::uint64_t decision;
    std::map<PeerId, std::optional<stored::Peer>> peers;  ///< Empty for those that have gone.
    std::size_t frames;
  };

  /// The last of `runs` is this process's, and must be stored already. Requests on
  /// `volatile_streams` are not held or stored.
  DurableLinks(Endpoint& endpoint, std::uint64_t job, stored::Runs runs,
               std::set<std::uint64_t> volatile_streams, Owner& owner);
  DurableLinks(const DurableLinks&) = delete;
  DurableLinks& operator=(const DurableLinks&) = delete;
  ~DurableLinks() { endpoint_.durable_ = nullptr; }

  /// The peer has no link until it dials again, and is never reported lost before that.
  void restore(const stored::Peer& stored);
  /// Takes a restored peer's request as received, so that it can be answered and is not delivered.
  void resume(const ReturnAddress& request);

  Batch take_batch();
  /// Sends the batch's frames. Call it for each batch in turn, once that is stored.
  void release(const Batch& batch);

 private:
  friend class Endpoint;
  friend class Peer;

  struct Held {
    PeerId peer;
    std::uint64_t link;
    Frame frame;
  };

  bool was_made(std::uint64_t decision) const;
  Status check(const wire::Hello& hello);
  bool is_stored(std::uint64_t stream) const { return !volatile_streams_.contains(stream); }
  void note_change(PeerId peer, bool covers_new_mail = false);
  /// A post gets no reply, yet what it changes must be stored, and before it is acknowledged.
  void note_post() { owner_.on_change(true); }
  void hold(const Peer& peer, const Frame& frame);
  stored::Peer describe(Peer& peer) const;

  Endpoint& endpoint_;
  Owner& owner_;
  std::set<std::uint64_t> volatile_streams_;
  stored::Runs runs_;
  /// This process's decisions, peer ids and new streams count from here, above all earlier ones.
  std::uint64_t first_number_;
  std::uint64_t decision_ = first_number_;
  std::set<PeerId> changed_;
  std::deque<Held> held_;
};

}  // namespace shardwire

#pragma once

#include "actors/mirror/follower.hpp"

namespace shardwire {

struct StartFollowing {
  std::shared_ptr<MirroredTable> table;
};

struct StopFollowing {
  const MirroredTable* table;
};

struct AwaitMirror {
  const MirroredTable* table;
  std::shared_ptr<MirrorWait> wait;
};

/// Runs the followers of a process's mirrors of one job.
class MirrorActor final : public Actor {
 public:
  using Handle =
      shardwire::Handle<StartFollowing, StopFollowing, AwaitMirror, Request, PeerLost, LinkChanged>;

  MirrorActor(const Context& context, const Address& scheduler);

  using Actor::on;
  void on(StartFollowing& start);
  void on(StopFollowing& stop);
  void on(AwaitMirror& await);
  // No node sends requests to a mirror, and the requests on a lost link fail by themselves.
  void on(Request& /*request*/) override {}
  static void on(PeerLost& /*lost*/) {}
  void on(LinkChanged& change);
  void on(Stop& stop) override;

 private:
  void poll_later();

  MirrorLinks links_;
  std::vector<std::shared_ptr<Follower>> followers_;
  Alarm next_poll_;
  Status stopped_;
};

}  // namespace shardwire

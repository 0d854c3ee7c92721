#pragma once

#include <shardwire/mirror.hpp>

#include "actors/mirror/mirror_actor.hpp"
#include "actors/runtime/runtime.hpp"

namespace shardwire {

/// The thread and the actor behind a process's mirrors of one job. Any thread may use it.
class MirrorClient {
 public:
  /// The settings must be resolved. Throws `Error`.
  MirrorClient(Platform platform, const Settings& settings, const Address& scheduler);
  MirrorClient(const MirrorClient&) = delete;
  MirrorClient& operator=(const MirrorClient&) = delete;
  ~MirrorClient() { stop({Code::closed, "the mirror has ended"}); }

  /// Returns when its links are closed for good. The mirrors serve on.
  void stop(const Status& cause);

  const Log& log() const { return runtime_.log(); }
  Time now() const { return loop_.now(); }
  void follow(std::shared_ptr<MirroredTable> table) {
    actor_.send(StartFollowing{std::move(table)});
  }
  void forget(const MirroredTable& table) { actor_.send(StopFollowing{&table}); }
  /// `needs_table` is as in `MirrorWait`.
  Status wait(const MirroredTable& table, const MirrorWaitOptions& options, bool needs_table);

 private:
  Runtime runtime_;
  Loop& loop_ = runtime_.add_loop();
  MirrorActor::Handle actor_;
};

/// Makes a mirror and, unless it starts from a checkpoint, waits for its first copy.
Result<Mirror> start_mirror(const std::shared_ptr<MirrorClient>& client, const Settings& settings,
                            std::string_view name, const MirrorOptions& options, bool needs_table);

}  // namespace shardwire

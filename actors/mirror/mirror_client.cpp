#include "actors/mirror/mirror_client.hpp"

#include "actors/runtime/waiting.hpp"

namespace shardwire {

MirrorClient::MirrorClient(Platform platform, const Settings& settings, const Address& scheduler)
    : runtime_(std::move(platform), settings),
      actor_(runtime_.spawn<MirrorActor>(loop_, scheduler)) {}

void MirrorClient::stop(const Status& cause) {
  std::atomic<bool> has_stopped = false;
  actor_.send(Stop{cause});
  actor_.send(RunTask{[&] { has_stopped = true; }});
  loop_.settle([&] { return has_stopped.load(); });
}

Status MirrorClient::wait(const MirroredTable& table, const MirrorWaitOptions& options,
                          bool needs_table) {
  if (loop_.is_current()) return {Code::would_deadlock, "a continuation must not block"};
  const auto wait = std::make_shared<MirrorWait>();
  wait->step = options.step;
  wait->deadline = after(now(), options.timeout.value_or(*runtime_.settings().timeout));
  wait->needs_table = needs_table;
  actor_.send(AwaitMirror{&table, wait});
  if (wait_until(loop_, [&] { return wait->has_ended.load(); }, never) == Code::ok)
    return wait->status;
  actor_.send(RunTask{[wait] { wait->end(interrupted()); }});
  return interrupted();
}

}  // namespace shardwire

#include "actors/mirror/mirror_actor.hpp"

#include "actors/actor/addresses.hpp"

namespace shardwire {
namespace {

// A longer interval merges more changes of a row, which saves the shards work.
constexpr Duration mirror_poll_interval = std::chrono::milliseconds(50);

}  // namespace

MirrorActor::MirrorActor(const Context& context, const Address& scheduler)
    : Actor(context), links_(this->context(), scheduler) {
  if (scheduler.scheme != "local") check_transport(context);
}

void MirrorActor::poll_later() {
  next_poll_ = context().at(loop().now() + mirror_poll_interval, [this] {
    if (!followers_.empty()) poll_later();
    for (const auto& follower : followers_) follower->poll();
  });
}

void MirrorActor::on(StartFollowing& start) {
  if (!stopped_.ok()) return;
  if (followers_.empty()) poll_later();
  followers_.emplace_back(std::make_shared<Follower>(context(), links_, start.table))->poll();
}

void MirrorActor::on(StopFollowing& stop) {
  const auto found = std::ranges::find(followers_, stop.table, &Follower::table);
  if (found == followers_.end()) return;
  (*found)->unsubscribe();
  followers_.erase(found);
}

void MirrorActor::on(AwaitMirror& await) {
  const auto found = std::ranges::find(followers_, await.table, &Follower::table);
  found == followers_.end() ? await.wait->end(stopped_) : (*found)->add(await.wait);
}

void MirrorActor::on(LinkChanged& change) {
  if (change.new_route) log_route(change, log());
}

void MirrorActor::on(Stop& stop) {
  if (!stopped_.ok()) return;
  stopped_ = stop.cause;
  if (stopped_.code() != Code::closed)
    log().error("the mirrors have stopped: {}", stopped_.message());
  next_poll_ = {};
  links_.close(stopped_);
  for (const auto& follower : std::exchange(followers_, {})) follower->end_waits(stopped_);
}

}  // namespace shardwire

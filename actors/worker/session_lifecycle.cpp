// How a session joins its job, and leaves it.
#include <algorithm>
#include <numeric>

#include "actors/collective/collective_call.hpp"
#include "actors/node/node.hpp"
#include "actors/runtime/waiting.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {

std::shared_ptr<Session> Session::start(Platform platform, const Settings& settings,
                                        const Launch& launch) {
  auto session = std::make_shared<Session>(std::move(platform), settings);
  wire::Header request;
  wire::JoinWorker& join = *request.mutable_join_worker();
  const Settings& all = session->settings();
  join.set_has_services(session->shared_.has_services);
  join.set_wanted_events(session->shared_.wanted_events);
  if (all.rank && !all.scheduler->empty()) join.set_rank(*all.rank);
  join.set_name_space(*all.name_space);
  join.set_launched_rank(launch.rank);
  join.set_launched_size(launch.size);
  if (!all.team->empty()) {
    join.set_team(*all.team);
    join.set_attempt(launch.attempt);
    if (all.rank) join.set_launched_rank(*all.rank);
    join.set_launched_size(*all.workers != 0 ? *all.workers : std::max(launch.size, 1U));
  }
  session->joining_ =
      std::make_shared<ControlCall>(session, Call::Kind::read, "join", CallOptions());
  session->joining_->ask_scheduler(request);
  session->joined_ = session->submit(session->joining_);
  return session;
}

Status Session::finish_joining() {
  const std::shared_ptr<ControlCall> join = std::move(joining_);
  Status status = await_admission(std::exchange(joined_, {}));
  if (status.ok()) {
    roster_ = join->replies().front().roster();
    set_restart_counts(RestartCounts(roster_.replacements()));
    std::vector<int> ranks(roster_.workers());
    std::iota(ranks.begin(), ranks.end(), 0);
    world_ = std::make_shared<Communicator>(std::move(ranks), roster_.rank());
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(join->deadline() - loop_.now());
    const auto ping = std::make_shared<ControlCall>(shared_from_this(), Call::Kind::read, "join",
                                                    CallOptions{left});
    wire::Header request;
    request.mutable_ping();
    const Shards all = shards();
    for (std::uint32_t shard = 0; shard < all->map.shards(); ++shard) {
      if (is_dialed_at_join(shard, all->map.shards(), cluster_rank()))
        ping->ask_shard(request, all, shard);
    }
    status = run(ping);
  }
  if (status.ok() && timeline_) status = within("join", timeline_->open(roster_.rank()));
  if (status.ok()) return status;
  shut();
  hosted_.clear();
  return status;
}

// The timeout is short, because a launcher stops the other processes only when this one has ended.
void Session::abort(std::string_view reason) {
  std::ignore = close({std::chrono::milliseconds(500)},
                      {Code::unreachable, std::string(reason.substr(0, 1000))});
}

Status Session::close(CallOptions options, const Status& failure) {
  if (is_inside())
    return {Code::would_deadlock, "close: a continuation or a hook cannot wait for it"};
  const std::scoped_lock closing(closing_mutex_);
  if (closed_) return {};
  if (failure.ok()) warn_if_never_stepped();
  wire::Header request;
  const Status parted = leave_groups(*request.mutable_leave(), options);
  *request.mutable_leave()->mutable_staged() = tables().take_staged();
  if (!failure.ok()) *request.mutable_leave()->mutable_failure() = to_wire(failure);
  const CallOptions given = options;
  if (!options.timeout) {  // A save may have been given longer than the default.
    const std::scoped_lock lock(mutex_);
    options.timeout =
        std::max(*settings().timeout,
                 std::chrono::ceil<std::chrono::milliseconds>(saves_end_by_ - loop_.now()));
  }
  const auto leave =
      std::make_shared<ControlCall>(shared_from_this(), Call::Kind::after_writes, "close", options);
  leave->ask_scheduler(request);
  Status left = run(leave);
  shut();
  if (left.ok()) left = await_hosted_nodes(given);
  hosted_.clear();
  Status unseen = take_unseen_failure(false);
  if (!unseen.ok()) return unseen;
  return parted.ok() ? left : parted;
}

// Waits until the job ends, because the other workers still need the nodes in this process.
Status Session::await_hosted_nodes(CallOptions options) {
  const Time deadline = options.timeout ? after(loop_.now(), *options.timeout) : never;
  const Time long_wait = loop_.now() + std::chrono::seconds(10);
  for (const Node& node : hosted_) {
    Code waited = await_end(node, std::min(deadline, long_wait));
    if (waited == Code::timed_out && deadline > long_wait) {
      log().warn("worker {} has left, and waits for the others, who need its server",
                 roster_.rank());
      waited = await_end(node, deadline);
    }
    if (waited == Code::cancelled) return within("close", interrupted());
    if (waited != Code::ok)
      return {waited, "close: the other workers, who need this one's nodes, did not leave in time"};
    if (Status outcome = node.wait(); !outcome.ok()) return within("close", outcome);
  }
  return {};
}

// If this process's own server is refused, reports why at once, instead of timing out without it.
Status Session::await_admission(const Rpc& admission) {
  const auto is_over = [&] { return admission.ready(); };
  Time warn_at = loop_.now() + std::chrono::seconds(15);
  const auto next_look = [&] {
    return hosted_.empty() ? warn_at : loop_.now() + std::chrono::milliseconds(100);
  };
  while (wait_until(loop_, is_over, next_look()) == Code::timed_out) {
    if (loop_.now() >= warn_at) {
      log().warn(
          "still waiting to join. That takes the scheduler at {}, all its servers, and all "
          "the job's workers",
          to_string(scheduler_));
      warn_at = never;
    }
    if (hosted_.empty() || !hosted_.back().ended()) continue;
    if (Status outcome = hosted_.back().wait(); !outcome.ok()) return within("join", outcome);
  }
  return admission.wait();
}

Status Session::leave_groups(wire::Leave& leave, CallOptions options) {
  const auto call =
      std::make_shared<CollectiveCall>(shared_from_this(), nullptr, "close", options.timeout);
  Status status = submit(call).wait();
  if (status.ok() && call->progress) leave = *call->progress;
  return status;
}

void Session::shut() {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(closed_, true)) return;
    shared_.collectives.send(Stop{closed()});
    actor_.send(Stop{closed()});
  }
  if (const std::scoped_lock lock(mirrors_mutex_); embedded_mirror_client_)
    embedded_mirror_client_->stop({Code::closed, "its job has ended with its worker"});
  runtime_.stop();

  std::atomic<bool> drained = false;
  {
    const std::scoped_lock lock(mutex_);
    loop_stopped_ = true;
    loop_.post_callback([&] { drained = true; });
  }
  loop_.run_until([&] { return drained.load(); }, never);
  joining_ = nullptr;  // If joining never finished, these two would keep the session alive.
  joined_ = {};
  if (timeline_) timeline_->close();
}

}  // namespace shardwire

#include "actors/worker/session.hpp"

#include <algorithm>

#include "actors/collective/collective_call.hpp"
#include "actors/config/settings.hpp"
#include "actors/node/node.hpp"
#include "actors/runtime/waiting.hpp"

namespace shardwire {
namespace {

constexpr std::size_t pool_bytes = std::size_t{64} << 20U;

Address find_scheduler(Runtime& runtime, Loop& loop) {
  const std::string& named = *runtime.settings().scheduler;
  return named.empty() ? embed_job(runtime, loop) : parse_address(named).value();
}

Status would_deadlock() { return {Code::would_deadlock, "a continuation must not block"}; }

}  // namespace

Session::Session(Platform platform, const Settings& settings)
    : pool_(pool_bytes),
      runtime_(std::move(platform), resolve(settings).value()),
      loop_(runtime_.add_loop()),
      monitor_(runtime_.monitor(Role::worker, loop_)),
      timeline_(Timeline::if_wanted(runtime_.settings(), loop_, runtime_.log())),
      scheduler_(find_scheduler(runtime_, loop_)),
      actor_(runtime_.spawn<WorkerActor>(loop_, runtime_, scheduler_, shared_)) {}

std::shared_ptr<MirrorClient> Session::mirror_client() {
  if (loop_.is_current()) would_deadlock().value();
  const std::scoped_lock lock(mirrors_mutex_);
  if (const std::scoped_lock open(mutex_); closed_) closed().value();
  std::shared_ptr<MirrorClient> client = mirror_client_.lock();
  if (!client)
    mirror_client_ = client =
        std::make_shared<MirrorClient>(runtime_.platform(), settings(), scheduler_);
  if (scheduler_.scheme == "local") embedded_mirror_client_ = client;
  return client;
}

Statistics Session::statistics() const {
  Statistics statistics = runtime_.statistics(Role::worker);
  statistics.calls = shared_.calls.statistics();
  return statistics;
}

void Session::record(std::uint64_t id, const CallLabel& label, Duration latency,
                     const Status& status) {
  shared_.calls.add(label, latency, status.code());
  if (!monitor_.wants<CallFinished>()) return;
  monitor_.publish(CallFinished{id, std::string(label.call), std::string(label.target), latency,
                                label.bytes, status});
}

std::string Session::metrics_address() const {
  return hosted_metrics_.empty() ? runtime_.metrics_address() : hosted_metrics_;
}

Status Session::check_fixed_workers() const {
  if (roster_.workers() != 0) return {};
  return {Code::invalid_argument, "a standing cluster has no fixed workers, so join it as a team"};
}

bool Session::shares_memory() const {
  return std::ranges::any_of(shards()->sharing, [](Sharing link) { return link != Sharing::none; });
}

void Session::warn_of_private_slots() {
  std::call_once(warned_of_slots_, [this] {
    log().warn(
        "some slots are not in shared memory, so each pull into them costs an extra copy. They "
        "exceed 1 GiB or `ulimit -f`, or there are too many");
  });
}

void Session::warn_if_never_stepped() {
  if (const auto table = tables().staged_before_any_step();
      table && !has_warned_of_steps_.exchange(true))
    log().warn(
        "table {:?} is synchronous, so its updates change no row until a `step`, which this worker "
        "has never called",
        *table);
}

Rpc Session::submit(const std::shared_ptr<Call>& call, Status checked) {
  Rpc rpc(call);
  {
    // Under the lock, so that the actor gets calls in the order of their ids, and none after Stop.
    const std::scoped_lock lock(mutex_);
    call->set_id(++last_id_);
    calls_.emplace_hint(calls_.end(), last_id_, call);
    if (closed_) checked = closed();
    if (call->kind() == Call::Kind::save) saves_end_by_ = std::max(saves_end_by_, call->deadline());
    if (call->kind() == Call::Kind::collective)
      static_cast<CollectiveCall&>(*call).restart_counts = restart_counts_;
    if (checked.ok()) {
      call->on_submit();
      send(*call, Submit{call});
    }
  }
  if (checked.ok()) {
    loop_.run_if_free();
  } else {
    call->end(std::move(checked));
  }
  return rpc;
}

void Session::set_restart_counts(RestartCounts counts) {
  const std::scoped_lock lock(mutex_);
  restart_counts_ = std::move(counts);
}

Rpc Session::submit_blocking(const std::shared_ptr<ControlCall>& call, Status checked) {
  return submit(call, loop_.is_current() ? would_deadlock() : std::move(checked));
}

void Session::cancel(const Call& call) {
  if (call.ended()) return;
  send(call, Cancel{call.id()});
  loop_.settle([&] { return call.ended(); });
}

void Session::abandon(const Call& call) {
  send(call, Cancel{call.id(), true});
  loop_.settle([&] { return call.ended() || call.has_let_go(); });
}

Result<Rpc> Session::find(std::uint64_t id) {
  std::shared_ptr<Call> call;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = calls_.find(id); found != calls_.end()) call = found->second.lock();
  }
  if (call) return Rpc(std::move(call));
  return failure(Code::not_found, "no call with id {} is pending or held", id);
}

void Session::forget(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  calls_.erase(id);
}

Status Session::reserve(std::size_t bytes, Time deadline) {
  // A call that is larger than the whole budget may run when no other does.
  const auto fits = [&](std::size_t used) {
    return used == 0 || used + bytes <= *settings().in_flight_bytes;
  };
  while (true) {
    for (std::size_t used = in_flight_bytes_; fits(used);) {
      if (in_flight_bytes_.compare_exchange_weak(used, used + bytes)) return {};
    }
    if (loop_.is_current())
      return {Code::busy, "too much is in flight, and a continuation cannot wait"};
    // The wait also reports a timeout if another thread took the room first, so check the clock.
    const Code waited = wait_until(loop_, [&] { return fits(in_flight_bytes_); }, deadline);
    if (waited == Code::cancelled) return interrupted();
    if (waited != Code::ok && loop_.now() >= deadline)
      return {Code::timed_out, "earlier calls did not make room in time"};
  }
}

void Session::unreserve(std::size_t bytes) {
  in_flight_bytes_ -= bytes;
  if (bytes != 0 && !loop_.is_current()) loop_.post([] {});  // Wakes `reserve`.
}

void Session::keep_unseen_failure(const Status& status, bool is_of_save) {
  if (is_of_save) log().warn("{}", status.message());
  const std::scoped_lock lock(mutex_);
  Status& kept = is_of_save ? unseen_save_failure_ : unseen_failure_;
  const Status& first = kept.ok() ? status : kept;
  kept = {first.code(), first.message(), first.may_have_applied() || status.may_have_applied()};
}

Status Session::take_unseen_failure(bool for_save) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(for_save || !unseen_failure_.ok() ? unseen_failure_ : unseen_save_failure_,
                       {});
}

void Session::run_callback(Task callback) {
  Task guarded = [this, callback = std::move(callback)] {
    try {
      callback();
    } catch (const std::exception& error) {
      log().error("a continuation threw: {}", error.what());
    } catch (...) {
      log().error("a continuation threw");
    }
  };
  {
    const std::scoped_lock lock(mutex_);
    if (!loop_stopped_) return loop_.post_callback(std::move(guarded));
  }
  guarded();
}

}  // namespace shardwire

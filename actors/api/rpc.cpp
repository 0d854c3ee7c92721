#include <shardwire/rpc.hpp>

#include <algorithm>

#include "actors/runtime/waiting.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

Status block_until(const Call& call, const Condition& done) {
  if (done()) return {};
  Loop& loop = session_of(call).loop();
  if (loop.is_current()) {
    return {Code::would_deadlock, "a continuation must not wait for a call; use then or co_await"};
  }
  return wait_until(loop, done, never) == Code::cancelled ? interrupted() : Status();
}

}  // namespace

Rpc::Rpc(std::shared_ptr<Call> call) : call_(std::move(call)) {
  if (call_) call_->hold();
}

Rpc::~Rpc() {
  if (call_) call_->release();
}

std::uint64_t Rpc::id() const { return call_ ? call_->id() : 0; }

bool Rpc::ready() const { return !call_ || call_->ended(); }

Status Rpc::wait() const {
  if (!call_) return {};
  const std::shared_ptr<Call> call = call_;  // A continuation may destroy this Rpc meanwhile.
  if (Status status = block_until(*call, [&] { return call->ended(); }); !status.ok())
    return status;
  call->mark_seen();
  return call->status();
}

void Rpc::then(std::function<void(Status)> continuation) const {
  if (!call_) return continuation({});
  std::shared_ptr(call_)->then(std::move(continuation));  // A copy, as in `wait`.
}

void Rpc::cancel() const {
  if (!call_) return;
  const std::shared_ptr<Call> call = call_;
  session_of(*call).cancel(*call);
  if (call->status().code() == Code::cancelled) call->mark_seen();
}

Status wait_all(std::span<const Rpc> rpcs) {
  Status first;
  for (const Rpc& rpc : rpcs) {
    Status status = rpc.wait();
    if (first.ok()) first = std::move(status);
  }
  return first;
}

Result<std::size_t> wait_any(std::span<const Rpc> rpcs) {
  if (rpcs.empty()) return Status(Code::invalid_argument, "wait_any needs at least one call");
  const auto first_ready = [rpcs]() -> std::size_t {
    return std::ranges::find_if(rpcs, &Rpc::ready) - rpcs.begin();
  };
  if (const std::size_t index = first_ready(); index < rpcs.size()) return index;

  const Call& call = *rpcs.front().call_;
  if (std::ranges::any_of(
          rpcs, [&](const Rpc& rpc) { return &session_of(*rpc.call_) != &session_of(call); })) {
    return Status(Code::invalid_argument, "wait_any's calls must belong to one worker");
  }
  Status waited = block_until(call, [&] { return first_ready() < rpcs.size(); });
  if (!waited.ok()) return waited;
  return first_ready();
}

}  // namespace shardwire

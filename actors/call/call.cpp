#include "actors/call/call.hpp"

#include "proto/failure.hpp"

namespace shardwire {

Call::Call(std::shared_ptr<CallOwner> owner, Kind kind,
           std::optional<std::chrono::milliseconds> timeout)
    : owner_(std::move(owner)),
      kind_(kind),
      started_(owner_->loop().now()),
      deadline_(after(started_, timeout.value_or(*owner_->settings().timeout))),
      must_be_seen_(writes() || kind == Kind::save) {}

Call::~Call() { owner_->forget(id_); }

Status Call::reserve(std::size_t bytes) {
  Status status = owner_->reserve(bytes, deadline_);
  if (status.ok()) reserved_bytes_ = bytes;
  return status;
}

std::size_t Call::overhead_for(std::size_t keys, std::size_t bytes,
                               std::size_t bytes_per_part) const {
  constexpr std::size_t plan_bytes_per_key = 12;
  const std::size_t parts =
      std::min(keys, owner_->shard_count() + (bytes / *owner_->settings().chunk_bytes));
  return call_overhead_bytes + (parts * (part_overhead_bytes + bytes_per_part)) +
         (keys * plan_bytes_per_key);
}

void Call::release() {
  if (ended_ && status_.ok()) return;  // After a success, the count of holders is not needed.
  {
    const std::scoped_lock lock(mutex_);
    if (--holders_ > 0 || !continuations_.empty()) return;
    if (ended_) return report_if_unseen();
  }
  owner_->abandon(*this);
}

void Call::then(std::function<void(Status)> continuation) {
  {
    const std::scoped_lock lock(mutex_);
    seen_ = true;
    if (!ended_) return continuations_.push_back(std::move(continuation));
  }
  run_later(std::move(continuation));
}

void Call::let_go() {
  return_buffers();
  has_let_go_ = true;
}

Status Call::take_unseen_failure() {
  must_be_seen_ = true;
  return owner_->take_unseen_failure(kind_ == Kind::save);
}

void Call::end(Status status) {
  parts_.clear();
  if (!status.ok()) {
    status = within(subject(), status);
  } else if (kind_ == Kind::flush) {
    status = take_unseen_failure();
  }
  owner_->unreserve(reserved_bytes_);
  if (Timeline* timeline = owner_->timeline()) add_to(*timeline, status);
  conclude(status);
  record(*this, status);

  std::vector<std::function<void(Status)>> continuations;
  {
    const std::scoped_lock lock(mutex_);
    status_ = std::move(status);
    if (holders_ == 0) report_if_unseen();
    continuations.swap(continuations_);
    ended_.store(true, std::memory_order_release);
  }
  for (auto& continuation : continuations) run_later(std::move(continuation));
}

void Call::end_within(const Call& whole, const Status& status) {
  parts_.clear();
  conclude(status);
  record(whole, status);
}

void Call::record(const Call& whole, const Status& status) const {
  if (!label.call.empty())
    owner_->record(whole.id_, label, owner_->loop().now() - whole.started_, status);
}

void Call::add_to(Timeline& timeline, const Status& status) try {
  timeline.add(
      {subject(), id_, label.bytes, status, started_, owner_->loop().now(), std::move(phases)});
} catch (const std::bad_alloc&) {
  timeline.count_dropped();  // The call must end all the same.
}

void Call::run_later(std::function<void(Status)> continuation) {
  owner_->run_callback([self = shared_from_this(), continuation = std::move(continuation)] {
    continuation(self->status_);
  });
}

void Call::report_if_unseen() {
  if (status_.ok() || !must_be_seen_ || seen_.exchange(true)) return;
  owner_->keep_unseen_failure(status_, kind_ == Kind::save);
}

}  // namespace shardwire

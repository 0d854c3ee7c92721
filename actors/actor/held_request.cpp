#include "actors/actor/held_request.hpp"

namespace shardwire {

std::unique_ptr<HeldRequest> HeldRequests::hold(const Request& request, OnDeadline on_deadline,
                                                OnCancel on_cancel) {
  auto held = std::make_unique<HeldRequest>(*this, request.from);
  held->deadline_ =
      context_.at(request.from.answer_by, std::bind_front(std::move(on_deadline), std::ref(*held)));
  if (on_cancel) {
    held->on_cancel_ = std::move(on_cancel);
    held->index_entry_ = cancellable_.emplace(
        std::pair(request.from.peer, cancellation_key(request.frame.header)), held.get());
  }
  return held;
}

void HeldRequests::cancel(const Request& cancellation) {
  const wire::Header& header = cancellation.frame.header;
  const auto found = cancellable_.find({cancellation.from.peer, cancellation_key(header)});
  if (found != cancellable_.end()) {
    HeldRequest& held = *found->second;
    std::exchange(held.on_cancel_, [](auto&...) {})(held, cancellation_cause(header));
  }
  endpoint_.reply(cancellation.from);
}

void HeldRequest::answer(const Status& status, Frame reply) {
  if (std::exchange(is_answered_, true)) return;
  commit();
  status.ok() ? owner_.endpoint_.reply(from_, std::move(reply))
              : owner_.endpoint_.reply(from_, status);
  if (on_answer) on_answer(status);
}

void HeldRequest::commit() {
  deadline_ = {};
  if (index_entry_) owner_.cancellable_.erase(*index_entry_);
  index_entry_.reset();
}

}  // namespace shardwire

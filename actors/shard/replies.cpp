#include "actors/shard/replies.hpp"

namespace shardwire {

void Replies::add_open(const Request& request) {
  const wire::Header& header = request.frame.header;
  Open& open = open_[key_of(request.from)] = {request.from};
  const bool may_change = header.has_batch()
                              ? header.batch().operation() != wire::Batch::PEEK
                              : header.has_clear_rows() || header.has_discard_staged() ||
                                    header.has_step() || header.has_commit_load();
  if (!may_change || request.earlier_reply) return;
  open.id = header.addressee().id();
  open.is_pull = header.has_batch() && header.batch().operation() == wire::Batch::PULL;
}

void Replies::reply(const ReturnAddress& to, const Status& status) {
  Frame frame;
  if (!status.ok()) *frame.header.mutable_failure() = to_wire(status);
  reply(to, std::move(frame));
}

// A refused write is recorded too. If it were executed again, it might land after a later one.
void Replies::record(const Open& open, const Frame& reply) try {
  // A dead worker's outcome would displace those of its replacement.
  if (!open.id || (open.is_pull && !recorder_.has_changes()) || endpoint_.is_gone(open.from))
    return recorder_.flush();
  wire::Outcome outcome;
  *outcome.mutable_id() = *open.id;
  outcome.set_stream(open.from.stream);
  reply.header.SerializeToString(outcome.mutable_reply());
  const auto found = reply.parts[1].span_of<const char>();
  if (!found.empty()) outcome.set_found(found.data(), found.size());
  recorder_.flush(&outcome);
} catch (const std::bad_alloc& error) {
  chain_->break_off(failure_from(error));
}

void Replies::note_success(const ReturnAddress& from) {
  if (const auto found = open_.find(key_of(from)); found != open_.end()) record(found->second, {});
}

void Replies::reply_in_chain(const ReturnAddress& to, Frame&& frame) {
  const auto open = open_.extract(key_of(to));
  if (!open) return;
  const std::uint64_t awaited = chain_->last_awaited();
  record(open.mapped(), frame);
  if (chain_->last_awaited() == awaited) chain_->require_lease();
  chain_->reply(to, std::move(frame));
}

void Replies::refuse_open() {
  for (const auto& [key, open] : std::exchange(open_, {}))
    endpoint_.reply(open.from, wrong_term_reply());
}

}  // namespace shardwire

#include "actors/worker/state_transfer.hpp"

#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr std::uint64_t state_chunk_bytes = std::uint64_t{1} << 20U;
constexpr int max_chunks_under_way = 4;

/// One part's bytes. It keeps the whole state alive.
class StatePart final : public Resource {
 public:
  StatePart(std::shared_ptr<UserState> state, const std::string& name)
      : Resource(std::as_writable_bytes(std::span(state->at(name)))), state_(std::move(state)) {}

 private:
  std::shared_ptr<UserState> state_;
};

}  // namespace

StateTransfer::StateTransfer(const Context& context, ShardLinks& links, wire::MoveState request,
                             const TaskCall& call, Then then)
    : context_(context),
      links_(links),
      request_(std::move(request)),
      deadline_(call.deadline()),
      state_(request_.is_for_load() ? std::make_shared<UserState>() : call.state),
      then_(std::move(then)) {}

void StateTransfer::advance(const Status& status) {
  Status outcome = status;
  const int parts = request_.state().parts_size();
  try {
    while (outcome.ok() && part_ < parts && under_way_ < max_chunks_under_way) send_chunk();
  } catch (const std::exception& error) {
    outcome = failure_from(error);
  }
  if (!outcome.ok() || under_way_ == 0) std::exchange(then_, nullptr)(outcome, std::move(state_));
}

void StateTransfer::send_chunk() {
  const wire::Generation::State::Part& part = request_.state().parts(part_);
  wire::StateChunk chunk;
  chunk.set_file(request_.state().file().id());
  chunk.set_part(part_);
  chunk.set_offset(offset_);
  chunk.set_size(static_cast<std::uint32_t>(std::min(state_chunk_bytes, part.size() - offset_)));
  offset_ += chunk.size();
  if (offset_ == part.size()) {
    ++part_;
    offset_ = 0;
  }

  Outgoing request{.bytes = chunk.size(), .deadline = deadline_};
  request.frame.header.set_stream(state_stream);
  if (request_.is_for_load()) {
    // Only reserve, because zeroing gigabytes at once would stop the worker's heartbeats.
    if (chunk.offset() == 0) (*state_)[part.name()].reserve(part.size());
    *request.frame.header.mutable_read_state() = chunk;
  } else {
    const Bytes bytes(std::make_shared<StatePart>(state_, part.name()));
    if (bytes.size() != part.size()) fail(Code::protocol_error, "the state has another size");
    request.frame.parts[0] = bytes.slice(chunk.offset(), chunk.size());
    *request.frame.header.mutable_write_state() = chunk;
  }
  if (chunk.size() == 0) return;
  request.then = context_.then([self = shared_from_this(), chunk](Reply& reply) {
    --self->under_way_;
    if (self->then_)
      self->advance(reply.status.ok() ? self->absorb(chunk, reply.frame) : reply.status);
  });
  ++under_way_;
  links_.send(0, std::move(request));
}

Status StateTransfer::absorb(const wire::StateChunk& chunk, const Frame& reply) {
  if (!request_.is_for_load()) return {};
  const std::span<const char> bytes = reply.parts[0].span_of<const char>();
  if (bytes.size() != chunk.size())
    return {Code::protocol_error, "a shard's reply has the wrong size"};
  std::string& part = state_->at(request_.state().parts(static_cast<int>(chunk.part())).name());
  part.resize(std::max(part.size(), chunk.offset() + chunk.size()));
  std::ranges::copy(bytes, &part[chunk.offset()]);
  return {};
}

}  // namespace shardwire

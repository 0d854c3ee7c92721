#include "actors/shard/copy_builder.hpp"

#include "actors/shard/recorder.hpp"

namespace shardwire {
namespace {

constexpr int pause_per_work = 3;
// Caps the pause after a chunk. A longer chunk means that the process stalled, not that it worked.
constexpr Duration longest_pause = std::chrono::milliseconds(100);

}  // namespace

// Replies wait for the new copy once it gets records, so it must first show that it can be reached.
CopyBuilder::CopyBuilder(const Context& context, ShardState& state, Chain& chain)
    : context_(context), state_(state), chain_(chain) {
  chain_.send_to_new_copy({}, [this] { is_due_ = true; });
}

void CopyBuilder::advance() try {
  if (!is_due_ || (!walk_ && state_.has_busy_table())) return;
  is_due_ = false;
  if (!walk_) begin();
  send_next();
} catch (const std::exception& error) {
  chain_.report(wire::CopyReport::SUCCESSOR_HAS_FAILED, chain_.link(), failure_from(error));
}

// All that a walk cannot pick up later is sent at once.
void CopyBuilder::begin() {
  chain_.open();
  std::deque<Frame> frames;
  std::deque<std::uint64_t> ids;
  for (auto& [id, table] : state_.tables) {
    ids.push_back(id);
    frames.push_back(record_of_table(id, table));
  }
  for (const auto& [rank, writer] : state_.outcomes.by_rank()) {
    wire::Record& record = *frames.emplace_back().header.mutable_record();
    for (const auto& [number, outcome] : writer.by_number) *record.add_outcomes() = outcome;
  }
  for (Frame& frame : frames) chain_.send_to_new_copy(std::move(frame));
  walk_.emplace(std::move(ids), true);
}

void CopyBuilder::send_next() {
  const Time started = context_.loop.now();
  std::deque<Frame> frames = walk_->next(state_, *context_.settings.chunk_bytes, chain_.pool());
  if (walk_->has_ended()) {
    return chain_.send_to_new_copy(
        {}, [this] { chain_.report(wire::CopyReport::SUCCESSOR_IS_CURRENT, chain_.link()); });
  }
  is_due_ = frames.empty();
  if (is_due_) return;
  for (; frames.size() > 1; frames.pop_front()) chain_.send_to_new_copy(std::move(frames.front()));
  chain_.send_to_new_copy(std::move(frames.front()), [this, started] {
    const Time now = context_.loop.now();
    pause_ = context_.at(now + std::min(pause_per_work * (now - started), longest_pause),
                         [this] { is_due_ = true; });
  });
}

}  // namespace shardwire

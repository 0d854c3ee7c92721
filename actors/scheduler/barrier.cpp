#include "actors/scheduler/barrier.hpp"

namespace shardwire {

Barrier::Barrier(BarrierName name, BarrierParticipants participants, JobShape shape,
                 const Clock& clock, StragglerTracker& stragglers)
    : name_(std::move(name)),
      participants_(participants),
      shape_(shape),
      clock_(clock),
      stragglers_(stragglers),
      listed_(stragglers.open.insert(stragglers.open.end(), this)) {}

void Barrier::arrive(const NodeId& node, std::unique_ptr<HeldRequest> request) {
  if (!failure_.ok()) request->answer(failure_);
  arrivals_.emplace(node, std::move(request));
  note_arrival(node);
}

void Barrier::excuse(const NodeId& node) {
  if (has(node)) return;
  arrivals_.emplace(node, nullptr);
  ++excused_;
  note_arrival(node);
}

void Barrier::note_arrival(const NodeId& node) {
  const Time now = clock_.now();
  last_gap_ = now - std::exchange(last_arrival_, now);
  last_node_ = node;
}

void Barrier::withdraw(const NodeId& node, const Status& cause) {
  const auto found = arrivals_.find(node);
  if (found != arrivals_.end() && found->second) arrivals_.extract(found).mapped()->answer(cause);
}

void Barrier::commit() {
  stragglers_.delays[last_node_] += last_gap_;
  close();
  for (const auto& [node, request] : arrivals_) {
    if (request) request->commit();
  }
}

void Barrier::release(const Status& status, const Frame& reply) {
  failure_ = status;
  close();
  for (const auto& [node, request] : arrivals_) {
    if (request) request->answer(status, reply);
  }
}

void Barrier::close() {
  if (listed_) stragglers_.open.erase(*listed_);
  listed_.reset();
}

std::vector<NodeId> Barrier::absent() const {
  if (participants_.count != 0) return {};
  return shape_.absent_from(participants_, [this](const NodeId& node) { return has(node); });
}

}  // namespace shardwire

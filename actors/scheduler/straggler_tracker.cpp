#include "actors/scheduler/straggler_tracker.hpp"

#include "actors/monitor/monitor.hpp"

namespace shardwire {

void StragglerTracker::note(const Announcement& announcement, Time now) {
  if (const auto* entered = std::get_if<BarrierEntered>(&announcement.event)) {
    Open& open = open_
                     .try_emplace(announcement.generation,
                                  Open{entered->name, announcement.participants, now})
                     .first->second;
    open.last_gap = now - std::exchange(open.last_entry, now);
    open.entered.insert(open.last = entered->node);
  } else if (const auto* released = std::get_if<BarrierReleased>(&announcement.event)) {
    const auto open = open_.extract(announcement.generation);
    if (open && released->status.ok()) delays_[open.mapped().last] += open.mapped().last_gap;
  }
}

Duration StragglerTracker::delay_by(const NodeId& node) const {
  const auto found = delays_.find(node);
  return found == delays_.end() ? Duration() : found->second;
}

void StragglerTracker::add_to(wire::Survey& survey, Time now) const {
  for (const auto& [generation, open] : open_) {
    wire::Survey::Barrier& barrier = *survey.add_barriers();
    barrier.set_name(printable(open.name));
    barrier.set_waited_ns((now - open.since).count());
    barrier.set_entered(open.entered.size());
    barrier.set_expected(open.participants.count == 0 ? shape_.size_of(open.participants)
                                                      : open.participants.count);
    if (open.participants.count != 0) continue;
    const auto has_come = [&entered = open.entered](const NodeId& node) {
      return entered.contains(node);
    };
    for (const NodeId& node : shape_.absent_from(open.participants, has_come))
      barrier.add_late(node_name(node));
  }
}

}  // namespace shardwire

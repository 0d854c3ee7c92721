#pragma once

#include "actors/scheduler/scheduler_state.hpp"

namespace shardwire {

/// A worker whose request to join is not answered yet.
struct Applicant {
  wire::JoinWorker join;
  std::unique_ptr<HeldRequest> request;
};

/// Gathers the workers that want to join as a team, until all of one attempt have come.
class TeamApplications {
 public:
  struct Application {
    bool is_complete() const { return by_rank.size() == size; }

    TeamName name;
    std::uint32_t size;
    std::string attempt;
    std::map<std::uint32_t, Applicant> by_rank{};
  };

  /// `why_waiting` says why a complete team has not been admitted in time.
  TeamApplications(SchedulerState& state, std::function<Status()> why_waiting)
      : state_(state), why_waiting_(std::move(why_waiting)) {}

  Status add(const Request& request);
  void forget(PeerId peer);
  /// The oldest first. Erase an application once its workers are answered.
  std::list<Application>& all() { return all_; }

 private:
  Status timeout_of(const Application& application) const;

  SchedulerState& state_;
  std::function<Status()> why_waiting_;
  std::list<Application> all_;
};

}  // namespace shardwire

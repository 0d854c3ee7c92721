#include "actors/scheduler/team_applications.hpp"

#include "actors/config/settings.hpp"

namespace shardwire {

Status TeamApplications::add(const Request& request) {
  const wire::JoinWorker& join = request.frame.header.join_worker();
  if (!state_.members.shape().is_standing())
    return failure(Code::refused,
                   "teams are for standing clusters, but this job has {} fixed workers. Start its "
                   "scheduler without --workers, or join without a team",
                   state_.members.shape().workers);
  const std::uint32_t size = join.launched_size();
  if (join.launched_rank() >= size || size > max_workers)
    return failure(Code::refused, "there is no worker {} in a team of {}", join.launched_rank(),
                   size);

  const TeamName name{join.name_space(), join.team()};
  auto found = std::ranges::find_if(all_, [&](const Application& other) {
    return other.name == name && other.size == size && other.attempt == join.attempt();
  });
  if (found == all_.end()) found = all_.insert(all_.end(), {name, size, join.attempt()});
  Applicant& applicant = found->by_rank[join.launched_rank()];
  if (applicant.request)
    applicant.request->answer(failure(Code::refused,
                                      "a later process has joined as worker {} of team {:?}",
                                      join.launched_rank(), name.name));
  applicant = {join, state_.held.hold(request, [this, found](HeldRequest& late) {
                 late.answer(timeout_of(*found));
                 forget(late.sender());
               })};
  return {};
}

void TeamApplications::forget(PeerId peer) {
  for (Application& application : all_) {
    std::erase_if(application.by_rank,
                  [peer](const auto& entry) { return entry.second.request->sender() == peer; });
  }
  all_.remove_if([](const Application& application) { return application.by_rank.empty(); });
}

Status TeamApplications::timeout_of(const Application& application) const {
  if (application.is_complete()) return why_waiting_();
  std::vector<NodeId> missing;
  for (std::uint32_t rank = 0; rank < application.size; ++rank) {
    if (!application.by_rank.contains(rank)) missing.push_back(worker_id(rank));
  }
  const bool has_rival = std::ranges::count(all_, application.name, &Application::name) > 1;
  return failure(
      Code::timed_out, "{} of team {:?} did not join in time{}", list_nodes(missing),
      application.name.name,
      has_rival ? ". Others wait under that name, with another size or from another launch" : "");
}

}  // namespace shardwire

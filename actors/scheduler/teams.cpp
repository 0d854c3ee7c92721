#include "actors/scheduler/teams.hpp"

namespace shardwire {

Teams::Teams(SchedulerState& state, Catalog& catalog) : state_(state), catalog_(catalog) {
  state.decisions.keep<stored::Teams>("teams", *this);
}

Team& Teams::of(const Member& worker) {
  return worker.team.empty() ? unnamed_ : named_.at(worker.team_ranks.first_rank());
}

void Teams::add(const wire::TeamRanks& ranks) {
  named_.try_emplace(ranks.first_rank(), state_, catalog_, state_.members.shape().for_team(ranks));
}

std::vector<Member*> Teams::workers_of(const Team& team) const {
  std::vector<Member*> workers;
  workers.reserve(team.shape.workers);
  for (std::uint32_t rank = 0; rank < team.shape.workers; ++rank)
    workers.push_back(state_.members.find(team.shape.worker(rank)));
  return workers;
}

std::vector<Member*> Teams::workers_of(const TeamName& name) const {
  for (const auto& [first_rank, team] : named_) {
    if (state_.members.find(worker_id(first_rank))->team_name() == name) return workers_of(team);
  }
  return {};
}

bool Teams::reserves(std::uint32_t rank) const {
  const auto next = named_.upper_bound(rank);
  return next != named_.begin() && std::prev(next)->second.shape.has(worker_id(rank));
}

void Teams::on_worker_gone(const Member& worker) {
  of(worker).steps.on_worker_gone(worker);
  of(worker).registry.on_change(worker);
  may_have_ended_ = true;
}

std::vector<const Member*> Teams::remove_ended() {
  std::vector<const Member*> left;
  if (!may_have_ended_ || !are_steps_idle()) return left;
  may_have_ended_ = false;
  std::erase_if(named_, [&](const auto& entry) {
    const std::vector<Member*> workers = workers_of(entry.second);
    if (std::ranges::any_of(workers, &Member::is_active)) return false;
    std::ranges::copy_if(workers, std::back_inserter(left),
                         [](const Member* worker) { return worker->state == Member::State::left; });
    return true;
  });
  return left;
}

void Teams::advance(bool may_step) {
  may_step &= are_steps_idle();
  const auto advance_team = [&](Team& team) {
    team.steps.advance(may_step);
    team.norms.advance(may_step && !team.uses_shards());
    may_step &= !team.uses_shards();
  };
  advance_team(unnamed_);
  for (auto& [first_rank, team] : named_) advance_team(team);
}

bool Teams::are_steps_idle() const {
  return !unnamed_.uses_shards() &&
         std::ranges::none_of(named_, [](const auto& entry) { return entry.second.uses_shards(); });
}

void Teams::store(stored::Teams& stored) const {
  const auto add_team = [&](const Team& team) {
    stored::Teams::Team* entry = stored.add_teams();
    team.steps.store(*entry->mutable_steps());
    team.registry.store(*entry->mutable_registry());
    return entry;
  };
  add_team(unnamed_);
  for (const auto& [first_rank, team] : named_)
    *add_team(team)->mutable_ranks() = team.shape.team_ranks();
}

void Teams::restore(const stored::Teams& stored) {
  for (const stored::Teams::Team& entry : stored.teams()) {
    if (entry.has_ranks()) add(entry.ranks());
    Team& team = entry.has_ranks() ? named_.at(entry.ranks().first_rank()) : unnamed_;
    team.steps.restore(entry.steps());
    team.registry.restore(entry.registry());
  }
}

}  // namespace shardwire

#include "actors/scheduler/automatic_saves.hpp"

#include "storage/checkpoint/folder.hpp"

namespace shardwire {
namespace {

constexpr Duration automatic_retry_time = std::chrono::seconds(5);

std::string automatic_folder(const std::string& folder) {
  return automatic_path(resolve_folder(folder));
}

}  // namespace

AutomaticSaves::AutomaticSaves(SchedulerState& state, Catalog& catalog, TaskQueue& tasks)
    : state_(state), catalog_(catalog), tasks_(tasks) {
  const Settings& settings = state.context.settings;
  state.decisions.keep<stored::AutomaticSaves>("automatic saves", *this);
  if (settings.save_to->empty()) {
    if (settings.save_every->count() != 0 || *settings.save_every_steps != 0)
      fail(Code::invalid_argument, "--save-every and --save-every-steps need --save-to");
    return;
  }
  if (!state.members.shape().is_standing() || state.members.shape().servers == 0)
    fail(Code::invalid_argument,
         "--save-to is for a standing cluster with servers. In a job with --workers, let the "
         "workers call `checkpoint`");
  folder_ = automatic_folder(*settings.save_to);
  if (has_loaded_) progress_.unsaved_since = state.context.loop.now();
  wait_for(*settings.save_every);
}

void AutomaticSaves::store(stored::AutomaticSaves& stored) const {
  stored.set_has_loaded(has_loaded_);
  stored.set_steps_at_last_save(steps_at_last_save_);
}

void AutomaticSaves::restore(const stored::AutomaticSaves& stored) {
  has_loaded_ = stored.has_loaded();
  steps_at_last_save_ = stored.steps_at_last_save();
}

void AutomaticSaves::save(const Request& request) {
  const std::string& given = request.frame.header.save_cluster();
  const Status status = status_of_running([&] {
    if (given.empty() && !is_on())
      fail(Code::invalid_argument, "the scheduler has no --save-to, so give a folder");
    if (state_.is_ending) job_has_ended().value();
    if (!has_loaded_ && is_on()) delay_for_workers(0).value();
    if (catalog_.all_tables().empty()) fail(Code::not_found, "the job has no tables");
    start_save(given.empty() ? folder_ : automatic_folder(given), request.from,
               [](const Status&) {});
  });
  if (!status.ok()) state_.endpoint.reply(request.from, status);
}

void AutomaticSaves::save_before_stop(const std::function<void(const Status&)>& then) {
  ++stops_;
  start_save(folder_, {}, [this, then](const Status& status) {
    --stops_;
    then(status);
  });
}

void AutomaticSaves::start_save(const std::string& folder, const ReturnAddress& from,
                                std::function<void(const Status&)> then) {
  TaskOrder order{{from, {}, nullptr}};
  wire::Save& save = *order.request.frame.header.mutable_save();
  save.set_folder(folder);
  save.set_incremental(true);
  save.set_keep(*state_.context.settings.save_keep);
  order.then = [this, is_own = folder == folder_, began = state_.context.loop.now(),
                had_workers = state_.members.active_workers() != 0,
                then = std::move(then)](const Status& status) {
    if (status.ok()) state_.lost_shards.clear();
    if (is_own) progress_.last_failure = within("the automatic save failed", status);
    if (is_own && status.ok()) {
      const bool may_have_changed = had_workers || has_seen_worker_;
      progress_.unsaved_since = may_have_changed ? std::optional(began) : std::nullopt;
    }
    then(status);
  };
  if (folder == folder_) has_seen_worker_ = false;
  tasks_.add(make_save_task(state_, catalog_, order));
}

void AutomaticSaves::advance(bool may_load) {
  ClusterMembership& members = state_.members;
  // If the cluster is given --save-to at a restart, it must keep the rows that it has.
  if (!is_on()) has_loaded_ = members.has_started();
  if (!is_on()) return;
  if (members.active_workers() != 0) {
    has_seen_worker_ = true;
    if (!progress_.unsaved_since) progress_.unsaved_since = state_.context.loop.now();
  } else if (has_loaded_ && has_lost_all_rows()) {
    state_.context.log.warn(
        "all rows are lost, so the cluster goes back to its last checkpoint in {:?}", folder_);
    has_loaded_ = false;
  }
  if (is_busy_ || !members.outage().ok()) return;
  if (has_loaded_) return save_if_due();
  if (!members.has_started() && members.has_all_servers()) {
    members.start();
    return state_.context.advance_again();  // So that the shards get their copies first.
  }
  if (members.has_started() && may_load && tasks_.is_empty() && catalog_.is_idle()) start_load();
}

void AutomaticSaves::start_load() {
  is_busy_ = true;
  catalog_.drop_all();
  state_.team_steps.clear();
  TaskOrder order{.then = [this](const Status& status) {
    progress_ = {std::nullopt, within("the automatic checkpoint cannot be loaded", status)};
    if (!status.ok()) return retry_later();
    has_loaded_ = true;
    is_busy_ = false;
    state_.lost_shards.clear();
    steps_at_last_save_ = steps_of_all_teams();
    if (catalog_.all_tables().empty())
      state_.context.log.info("{:?} has no checkpoint, so the cluster starts empty", folder_);
    state_.context.advance_again();  // So that the waiting workers are admitted.
  }};
  wire::Load& load = *order.request.frame.header.mutable_load();
  load.set_folder(folder_);
  load.set_allows_empty_folder(true);
  tasks_.add(make_load_task(state_, catalog_, order));
}

void AutomaticSaves::save_if_due() {
  const Settings& settings = state_.context.settings;
  const std::uint64_t steps = steps_of_all_teams();
  steps_at_last_save_ = std::min(steps_at_last_save_, steps);  // A load may have taken some back.
  const bool has_enough_steps =
      *settings.save_every_steps != 0 && steps - steps_at_last_save_ >= *settings.save_every_steps;
  if (!(is_time_up_ || has_enough_steps) || !progress_.unsaved_since) return;
  is_busy_ = true;
  start_save(folder_, {}, [this, steps](const Status& status) {
    if (!status.ok()) return retry_later();
    is_busy_ = is_time_up_ = false;
    steps_at_last_save_ = steps;
    wait_for(*state_.context.settings.save_every);
  });
}

void AutomaticSaves::retry_later() {
  state_.context.log.error("{}", progress_.last_failure.message());
  retry_ = state_.context.at(state_.context.loop.now() + automatic_retry_time,
                             [this] { is_busy_ = false; });
}

void AutomaticSaves::wait_for(Duration time) {
  if (time != Duration::zero())
    interval_ = state_.context.at(state_.context.loop.now() + time, [this] { is_time_up_ = true; });
}

bool AutomaticSaves::has_lost_all_rows() const {
  return !state_.lost_shards.empty() &&
         std::ranges::includes(state_.lost_shards, state_.members.owners());
}

std::uint64_t AutomaticSaves::steps_of_all_teams() const {
  std::uint64_t all = 0;
  for (const auto& [team, steps] : state_.team_steps) all += steps;
  return all;
}

Status AutomaticSaves::delay_for_workers(std::size_t absent_workers) const {
  if (stops_ != 0) return {Code::closed, "the cluster is being stopped"};
  const bool will_load =
      !has_loaded_ || (has_lost_all_rows() && state_.members.active_workers() == absent_workers);
  if (!is_on() || !will_load) return {};
  if (!progress_.last_failure.ok()) return progress_.last_failure;
  return {Code::busy, "the cluster has yet to load its automatic checkpoint"};
}

}  // namespace shardwire

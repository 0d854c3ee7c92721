// A load: shard 0 reads the manifest, every shard verifies its part of the checkpoint, and the
// worker fetches the user's state. Only when all of that has succeeded do the workers get their
// Adam step counts, and the shards replace rows.
#include "actors/scheduler/task.hpp"
#include "storage/checkpoint/shard_restore.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

class LoadTask final : public JobTask {
 public:
  LoadTask(SchedulerState& state, Catalog& catalog, const TaskOrder& order,
           bool was_interrupted = false)
      : JobTask(state, catalog, order), request_(order.request.frame.header.load()) {
    if (was_interrupted) note_point_of_no_return(request_.generation());
  }

  bool locks_catalog() const override { return true; }
  std::optional<stored::InterruptedLoad> if_interrupted() const override {
    return is_finishing() ? std::nullopt : if_interrupted_;
  }

 private:
  // `AutomaticSaves` starts a load of the whole cluster again by itself.
  void note_point_of_no_return(std::uint64_t generation) {
    if (is_for_cluster()) return;
    wire::Load& again = *if_interrupted_.emplace().mutable_request() = request_;
    again.clear_tag();
    again.set_generation(generation);
    again.set_wants_state(false);
    if_interrupted_->set_name_space(name_space());
    if_interrupted_->set_team(team().name);
  }

  void begin() override {
    plan_.Clear();
    result_.Clear();
    tables_.clear();
    unusable_counts_.clear();
    wire::Header read;
    *read.mutable_read_manifest() = request_;
    ask({read}, [this](FanOut::Answers& answers) {
      wire::ChosenGeneration& chosen = *answers.front().header.mutable_chosen_generation();
      if (chosen.has_only_automatic())
        state().warn(caller(), fmt::format("{:?} has only automatic checkpoints, in its subfolder "
                                           "\"automatic\". They are not resumed from here",
                                           request_.folder()));
      if (!chosen.has_generation()) return finish({}, answer());
      all_ids_.assign(chosen.all_ids().begin(), chosen.all_ids().end());
      wire::Generation& generation = *plan_.mutable_generation() =
          std::move(*chosen.mutable_generation());
      if (!request_.wants_state()) generation.clear_state();
      result_.set_generation(generation.number());
      result_.set_blob(std::move(*generation.mutable_blob()));
      *result_.mutable_tags() = generation.tags();
      *result_.mutable_state() = generation.state().parts();
      result_.set_steps(saved_steps_of(team().name));
      const Status planned = plan_tables();
      planned.ok() ? prepare() : finish(planned);
    });
  }

  Status plan_tables() try {
    std::map<std::string, const wire::Generation::Table*> saved;
    std::vector<std::string> saved_names;
    // Each saved name, by the namespace and the name in the job.
    std::map<std::pair<std::string, std::string>, std::string> wanted;
    for (const wire::Generation::Table& table : plan_.generation().tables()) {
      const std::string& name = saved_names.emplace_back(table.definition().name());
      saved[name] = &table;
      if (request_.has_tables() || !is_in_scope(table)) continue;
      wanted[{is_for_cluster() ? table.name_space() : name_space(),
              name.substr(std::min(prefix_of(table.name_space()).size(), name.size()))}] = name;
    }
    for (const wire::TableChoice::Entry& entry : request_.tables().entries()) {
      // This is not `not_found`, which callers take to mean that nothing was saved.
      if (!saved.contains(entry.saved_name()))
        fail(Code::invalid_argument, "generation {} has no table {:?}; its tables are {}",
             result_.generation(), entry.saved_name(), list_names(saved_names));
      wanted[{name_space(), entry.name()}] = entry.saved_name();
    }
    std::size_t new_tables = 0;
    std::set<std::string> skipped(saved_names.begin(), saved_names.end());
    for (const auto& [name, saved_name] : wanted) {
      plan_table(name.first, name.second, *saved.at(saved_name), new_tables);
      skipped.erase(saved_name);
    }
    result_.mutable_skipped()->Add(skipped.begin(), skipped.end());
    return {};
  } catch (const Error& error) {
    return error.status();
  }

  // By default, a worker takes only its own namespace's tables from an automatic checkpoint.
  bool is_in_scope(const wire::Generation::Table& table) const {
    return is_for_cluster() || !plan_.generation().is_automatic() ||
           table.name_space() == name_space();
  }

  void plan_table(const std::string& space, const std::string& name,
                  const wire::Generation::Table& source, std::size_t& new_tables) {
    const TableDefinition saved = from_wire(source.definition()).value();
    TableDefinition renamed = saved;
    renamed.name = name;
    const Catalog::Table& table = tables_.emplace_back(catalog().plan(space, renamed, new_tables));
    const bool with_state = !request_.omits_optimizer_state() && !source.lacks_optimizer_state();
    check_fit(saved, table.definition, with_state).value();
    wire::PrepareLoad::Table& planned = *plan_.add_tables();
    *planned.mutable_entry() = table.entry();
    planned.set_saved_name(saved.name);
    planned.set_with_optimizer_state(with_state);
    if (with_state) *planned.mutable_steps() = source.steps();
    fit_steps(*planned.mutable_steps(), state().members.shape());
    result_.add_tables(name);
    if (!counts_fit(saved, table.definition)) unusable_counts_.push_back(name);
  }

  bool counts_fit(const TableDefinition& saved, const TableDefinition& table) const {
    return (!saved.evict || !table.evict || RowUsage::are_alike(saved, table)) &&
           (!saved.admit || !table.admit ||
            sketch_fits(saved, plan_.generation().partitions(), table,
                        state().members.shape().partitions));
  }

  void prepare() {
    plan_.set_folder(request_.folder());
    plan_.set_shards(static_cast<std::uint32_t>(shard_count()));
    const auto owners = state().members.map().listed_owners();
    plan_.mutable_owners()->Add(owners.begin(), owners.end());
    plan_.set_merges(request_.merges());
    plan_.set_has_backups(state().members.shape().is_replicated());
    std::vector<wire::Header> requests(shard_count());
    for (std::uint32_t shard = 0; shard < requests.size(); ++shard) {
      plan_.set_shard(shard);
      *requests[shard].mutable_prepare_load() = plan_;
    }
    ask(std::move(requests),
        [this](FanOut::Answers&) { plan_.generation().has_state() ? fetch_state() : adopt(); });
  }

  void fetch_state() {
    wire::MoveState request;
    request.set_task(request_.task());
    request.set_is_for_load(true);
    *request.mutable_state() = plan_.generation().state();
    move_state(request, [this](FanOut::Answers&) { adopt(); });
  }

  void adopt() {
    commit();
    note_point_of_no_return(result_.generation());
    if (!request_.has_tables() && !request_.merges()) warn_of_absent_tables();
    warn_of_unknown_targets();
    warn_of_missing_optimizer_state();
    warn_of_unusable_counts();
    warn_of_other_clients();
    wire::Steps news;
    for (int i = 0; i < plan_.tables_size(); ++i) {
      catalog().adopt(tables_[i]);
      if (!counts_steps(tables_[i].definition)) continue;
      wire::Steps::Table& steps = *news.add_tables();
      steps.set_id(tables_[i].id);
      *steps.mutable_by_rank() = plan_.tables(i).steps();
      steps.set_only_raises(request_.merges());
      catalog().resume_steps(steps);
    }
    const auto counts_before = state().team_steps;
    is_for_cluster() ? state().set_team_steps(plan_.generation().teams()) : settle_team_steps();
    tell_workers(news, counts_before, [this] { replace_rows(); });
  }

  bool is_of_own_namespace(const wire::TeamSteps& entry) const {
    return !plan_.generation().is_automatic() || entry.name_space() == name_space();
  }

  // A team that the checkpoint does not know goes on from the one that had trained longest.
  std::uint64_t saved_steps_of(const std::string& name) const {
    std::uint64_t most = 0;
    for (const wire::TeamSteps& entry : plan_.generation().teams()) {
      if (!is_of_own_namespace(entry)) continue;
      if (entry.team() == name) return entry.steps();
      most = std::max(most, entry.steps());
    }
    return most;
  }

  // Restores the teams' step counts if this load replaces the tables that those steps changed,
  // whichever team asked for it.
  void settle_team_steps() {
    auto& counts = state().team_steps;
    const std::vector<const Catalog::Table*> stepped = catalog().stepped_tables_in(name_space());
    const auto loaded =
        request_.merges() ? 0 : std::ranges::count_if(stepped, [this](const Catalog::Table* table) {
          return is_loaded(*table);
        });
    const std::uint64_t own = counts.contains(team()) ? counts.at(team()) : 0;
    if (loaded == 0) {
      result_.set_lag(own - std::min(own, result_.steps()));
      return warn_if_state_is_ahead(own);
    }
    if (loaded != std::ssize(stepped)) return warn_of_partial_rollback(own);
    for (const wire::TeamSteps& entry : plan_.generation().teams()) {
      if (is_of_own_namespace(entry) && !entry.team().empty())
        counts[{name_space(), entry.team()}] = entry.steps();
    }
    for (auto& [other, steps] : counts) {
      if (other.name_space == name_space() && (steps != 0 || other == team()))
        steps = saved_steps_of(other.name);
    }
  }

  void warn_of_partial_rollback(std::uint64_t steps) const {
    if (team().name.empty() || steps == 0 || steps == result_.steps()) return;
    state().warn(
        caller(),
        fmt::format("only some of the trained tables go back to step {}, so `steps` stays at {}",
                    result_.steps(), steps));
  }

  void replace_rows() {
    std::vector<wire::Header> requests(shard_count());
    for (std::uint32_t shard = 0; shard < requests.size(); ++shard) {
      wire::CommitLoad& request = *requests[shard].mutable_commit_load();
      plan_.set_shard(shard);
      if (plan_.has_backups()) *request.mutable_plan() = plan_;
    }
    ask(std::move(requests), [this](FanOut::Answers& answers) {
      warn_of_clamping(answers);
      state().context.log.info("loaded generation {} of {:?}", result_.generation(),
                               request_.folder());
      if (!tables_.empty()) state().lost_shards.clear();
      if (result_.skipped().empty())
        state().histories[name_space()].own_generations.insert(all_ids_.begin(), all_ids_.end());
      finish({}, answer());
    });
  }

  wire::Header answer() const {
    wire::Header reply;
    if (state().endpoint.describe(caller()).revision >= 2) {
      *reply.mutable_load_result() = result_;
    } else {
      reply.mutable_generation()->set_number(result_.generation());
      reply.mutable_generation()->set_blob(result_.blob());
    }
    return reply;
  }

  void warn_if_state_is_ahead(std::uint64_t steps) const {
    if (team().name.empty() || !tables_.empty() || steps >= result_.steps()) return;
    state().warn(caller(), fmt::format("the loaded state is of step {}, but the cluster's tables "
                                       "are only at step {}. Load the tables too",
                                       result_.steps(), steps));
  }

  void warn_of_absent_tables() const {
    std::vector<std::string> absent;
    for (const Catalog::Table* table : catalog().tables_in(name_space())) {
      if (!is_loaded(*table)) absent.push_back(table->definition.name);
    }
    if (absent.empty()) return;
    std::vector<std::string> unopened;
    for (const Catalog::Table& table : tables_) {
      if (!table.was_opened) unopened.push_back(table.definition.name);
    }
    const std::string advice =
        unopened.empty()
            ? "If that is intended, list the tables to load in `tables`"
            : fmt::format(
                  "Nobody has opened these, which it holds: {}. If a table was renamed, "
                  "load with tables={{{:?}: {:?}}}",
                  list_names(unopened), absent.front(), unopened.front());
    state().warn(
        caller(),
        fmt::format("these tables got no rows, since generation {} of {:?} lacks them: {}. {}",
                    result_.generation(), request_.folder(), list_names(absent), advice));
  }

  // A misspelt new name would otherwise create a table that nobody uses.
  void warn_of_unknown_targets() const {
    for (int i = 0; i < plan_.tables_size(); ++i) {
      const TableDefinition& target = tables_[i].definition;
      if (tables_[i].was_opened || target.name == plan_.tables(i).saved_name()) continue;
      std::vector<std::string> candidates;
      for (const Catalog::Table* table : catalog().tables_in(name_space())) {
        if (table->was_opened && table->definition.dim == target.dim && !is_loaded(*table))
          candidates.push_back(table->definition.name);
      }
      if (candidates.empty()) continue;
      state().warn(caller(),
                   fmt::format("the load creates table {:?}, which nobody has opened, and "
                               "gives no rows to these of the same dim: {}. Check the "
                               "name, or open the table before the load",
                               target.name, list_names(candidates)));
    }
  }

  bool is_loaded(const Catalog::Table& table) const {
    return std::ranges::count(tables_, table.id, &Catalog::Table::id) != 0;
  }

  void warn_of_missing_optimizer_state() const {
    std::vector<std::string> names;
    for (int i = 0; i < plan_.tables_size() && !request_.omits_optimizer_state(); ++i) {
      if (!plan_.tables(i).with_optimizer_state() &&
          optimizer_state_width(tables_[i].definition) != 0)
        names.push_back(tables_[i].definition.name);
    }
    if (names.empty()) return;
    state().warn(
        caller(),
        fmt::format("these tables were saved without optimizer state, which starts afresh: "
                    "{}. If that is intended, load with `optimizer_state` off",
                    list_names(names)));
  }

  void warn_of_clamping(const FanOut::Answers& answers) const {
    for (const FanOut::Answer& answer : answers) {
      if (!answer.header.has_clamped()) continue;
      return state().warn(caller(),
                          fmt::format("the load has clamped values of table {:?} to 65504, "
                                      "since fp16 cannot hold more",
                                      answer.header.clamped()));
    }
  }

  void warn_of_unusable_counts() const {
    if (unusable_counts_.empty()) return;
    state().warn(
        caller(),
        fmt::format("the rows of these tables are loaded, but their counts for admission or "
                    "eviction start afresh: {}. Admission counts need the same sketch_bytes, "
                    "routing and partitions. Ages need Idle in both tables or in neither",
                    list_names(unusable_counts_)));
  }

  void warn_of_other_clients() const {
    std::map<PeerId, std::vector<std::string>> affected;
    for (const Catalog::Table& table : tables_) {
      for (const PeerId client : table.clients) {
        if (client != caller() && state().members.active(client) != nullptr)
          affected[client].push_back(table.definition.name);
      }
    }
    for (const auto& [client, names] : affected) {
      const std::string text = fmt::format(
          "{} is loading {:?} into tables that {} has open: {}. If they are separate runs, give "
          "each a `namespace` when it joins",
          state().endpoint.describe(caller()).name, request_.folder(),
          state().endpoint.describe(client).name, list_names(names));
      state().warn(client, text);
      if (client == affected.begin()->first) state().warn(caller(), text);
    }
  }

  wire::Load request_;
  wire::PrepareLoad plan_;
  std::vector<Catalog::Table> tables_;        // Those of `plan_`, in the same order.
  std::vector<std::uint64_t> all_ids_;        // Of the generations in the folder.
  std::vector<std::string> unusable_counts_;  // Names of tables.
  wire::LoadResult result_;
  std::optional<stored::InterruptedLoad> if_interrupted_;
};

}  // namespace

std::unique_ptr<JobTask> make_load_task(SchedulerState& state, Catalog& catalog,
                                        const TaskOrder& order) {
  return std::make_unique<LoadTask>(state, catalog, order);
}

std::unique_ptr<JobTask> make_load_task(SchedulerState& state, Catalog& catalog,
                                        const stored::InterruptedLoad& load) {
  TaskOrder order{.team = TeamName{load.name_space(), load.team()},
                  .then = [&state](const Status& status) {
                    if (!status.ok())
                      state.context.log.error("a load that the restart interrupted has failed: {}",
                                              status.message());
                  }};
  *order.request.frame.header.mutable_load() = load.request();
  return std::make_unique<LoadTask>(state, catalog, order, true);
}

}  // namespace shardwire

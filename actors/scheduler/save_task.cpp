// A save: shard 0 locks the folder and takes the user's state from the worker, every shard writes a
// layer, and shard 0 publishes them. The scheduler itself needs no access to the folder.
#include "actors/scheduler/task.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

class SaveTask final : public JobTask {
 public:
  SaveTask(SchedulerState& state, Catalog& catalog, const TaskOrder& order)
      : JobTask(state, catalog, order), request_(order.request.frame.header.save()) {}

  bool repairs_loss() const override { return false; }

 private:
  struct Chosen {
    std::uint64_t id;
    TableDefinition definition;  // Under its name in the checkpoint.
    bool with_optimizer_state;
    std::string name_space;
    std::string name;
  };

  void begin() override {
    tables_.clear();
    generation_.Clear();
    if (const Status chosen = choose_tables(); !chosen.ok()) return finish(chosen);
    wire::Header lock;
    lock.set_lock_folder(request_.folder());
    ask({lock}, [this](FanOut::Answers& answers) {
      folder_ = std::move(*answers.front().header.mutable_folder_summary());
      const auto& earlier = folder_.generations();
      generation_.set_number(earlier.empty() ? 1 : earlier.rbegin()->number() + 1);
      generation_.set_blob(request_.blob());
      generation_.set_partitions(state().members.shape().partitions);
      const auto owners = state().members.map().listed_owners();
      generation_.mutable_owners()->Add(owners.begin(), owners.end());
      if (!request_.tag().empty()) generation_.add_tags(request_.tag());
      request_.state().empty() ? write_layers() : write_state();
    });
  }

  Status choose_tables() {
    const auto choose = [this](const Catalog::Table& table, const std::string& saved_name) {
      const bool has_state = optimizer_state_width(table.definition) != 0;
      tables_[saved_name] = {table.id, table.definition,
                             !(has_state && request_.omits_optimizer_state()), table.name_space,
                             table.definition.name};
      tables_[saved_name].definition.name = saved_name;
      if (saved_name != table.definition.name && !is_for_cluster())
        history().saved_names.insert(saved_name);
    };
    if (is_for_cluster()) {
      for (const Catalog::Table* table : catalog().all_tables()) {
        const std::string name = prefix_of(table->name_space) + table->definition.name;
        if (name.size() > max_name_bytes || tables_.contains(name))
          return failure(
              Code::invalid_argument,
              "table {:?} of namespace {:?} would be saved as {:?}, which is {}; rename it",
              table->definition.name, table->name_space, name,
              tables_.contains(name) ? "taken" : "too long");
        choose(*table, name);
      }
      return {};
    }
    if (!request_.has_tables()) {
      for (const Catalog::Table* table : catalog().tables_in(name_space()))
        choose(*table, table->definition.name);
    }
    for (const wire::TableChoice::Entry& entry : request_.tables().entries()) {
      const Catalog::Table* table = catalog().find(name_space(), entry.name());
      if (table == nullptr)
        return failure(Code::invalid_argument, "the job has no table {:?}", entry.name());
      choose(*table, entry.saved_name());
    }
    return {};
  }

  wire::Generation::Layer new_file() const {
    wire::Generation::Layer file;
    file.set_generation(generation_.number());
    file.set_id(state().context.loop.random() | 1U);
    return file;
  }

  void write_state() {
    *generation_.mutable_state()->mutable_file() = new_file();
    *generation_.mutable_state()->mutable_parts() = request_.state();
    wire::Header open;
    *open.mutable_open_state() = generation_.state();
    ask({open}, [this](FanOut::Answers&) {
      wire::MoveState request;
      request.set_task(request_.task());
      *request.mutable_state() = generation_.state();
      move_state(request, [this](FanOut::Answers&) { write_layers(); });
    });
  }

  // A shard finishes a step before it takes this request. So if no other follows, all tables are
  // saved as of the same step.
  void write_layers() {
    pause_steps(is_for_cluster());
    wire::WriteLayer common;
    common.set_folder(request_.folder());
    for (const auto& [name, table] : tables_) {
      wire::WriteLayer::Table& entry = *common.add_tables();
      entry.set_id(table.id);
      entry.set_saved_name(name);
      entry.set_with_optimizer_state(table.with_optimizer_state);
    }
    std::vector<wire::Header> requests(shard_count());
    for (int shard = 0; std::cmp_less(shard, shard_count()); ++shard) {
      wire::WriteLayer& write = *requests[shard].mutable_write_layer() = common;
      write.set_shard(shard);
      *write.mutable_layer() = new_file();
      if (request_.incremental() && shard < folder_.shards_size())
        *write.mutable_usable_layers() = folder_.shards(shard).layers();
    }
    ask(std::move(requests), [this](FanOut::Answers& answers) { publish(answers); });
  }

  void publish(const FanOut::Answers& answers) {
    pause_steps(false);
    generation_.set_is_automatic(is_for_cluster());
    for (wire::TeamSteps& entry : state().list_team_steps()) {
      if (entry.steps() != 0 && (is_for_cluster() || entry.name_space() == name_space()))
        *generation_.add_teams() = std::move(entry);
    }
    for (const FanOut::Answer& answer : answers) {
      *generation_.add_shards() = answer.header.layer_written().shard();
      if (answer.header.layer_written().skips_layers()) generation_.set_skips_layers(true);
    }
    int number = 0;
    for (const auto& [name, table] : tables_) {
      if (list_table(table, number++, answers)) continue;
      // Such a generation would look complete, and could take the place of a good one.
      if (request_.has_tables() || catalog().find(table.name_space, table.name) != nullptr)
        return finish(
            failure(Code::conflict, "table {:?} was dropped or replaced during the save", name));
    }

    commit();
    wire::Header request;
    *request.mutable_publish()->mutable_generation() = generation_;
    request.mutable_publish()->set_keep(request_.keep());
    spare_other_runs(*request.mutable_publish());
    history().own_generations.insert(id_of(generation_));
    ask({request}, [this](FanOut::Answers& published) {
      note_pruned(published.front().header.pruned());
      state().context.log.info("saved generation {} in {:?}", generation_.number(),
                               request_.folder());
      state().publish(CheckpointSaved{request_.folder(), generation_.number()}, name_space());
      finish({});
    });
  }

  /// Returns false if the table was dropped meanwhile.
  bool list_table(const Chosen& table, int number, const FanOut::Answers& answers) {
    wire::Generation::Table entry;
    *entry.mutable_definition() = to_wire(table.definition);
    auto& steps = *entry.mutable_steps();
    if (counts_steps(table.definition))
      steps.Resize(static_cast<int>(state().members.shape().workers), 0);
    RowCounts counts;
    for (const FanOut::Answer& answer : answers) {
      const auto& written = answer.header.layer_written().tables();
      if (number >= written.size() || written[number].was_dropped()) return false;
      const wire::LayerWritten::Table& part = written[number];
      entry.set_rows(entry.rows() + part.rows());
      if (part.has_counts()) *entry.mutable_counts() = to_wire(counts += from_wire(part.counts()));
      steps.Resize(std::max(steps.size(), part.steps_size()), 0);
      for (int rank = 0; rank < part.steps_size(); ++rank)
        steps[rank] = std::max(steps[rank], part.steps(rank));
    }
    fit_steps(steps, state().members.shape());
    if (is_for_cluster()) entry.set_name_space(table.name_space);
    entry.set_lacks_optimizer_state(!table.with_optimizer_state);
    *generation_.add_tables() = std::move(entry);
    return true;
  }

  SaveHistory& history() const { return state().histories[name_space()]; }

  // Another run's last generation, or one whose tag this save takes, may be a finished model. It
  // outlasts this save, so that the warning comes in time.
  void spare_other_runs(wire::Publish& request) const {
    for (const wire::FolderSummary::Entry& other : folder_.generations()) {
      const bool loses_last_tag = other.tags_size() == 1 && other.tags(0) == request_.tag();
      const bool is_untagged_newest =
          other.tags().empty() && other.number() + 1 == generation_.number();
      if (history().own_generations.contains(other.id()) || !(loses_last_tag || is_untagged_newest))
        continue;
      request.add_spared(other.id());
      state().warn(caller(),
                   fmt::format("{0:?} holds generation {1} of another run, which this job has not "
                               "loaded{2}. Later saves to that folder will delete it. To keep it, "
                               "run `shardwire tag FOLDER NAME --generation {1}`",
                               request_.folder(), other.number(),
                               loses_last_tag ? ", and this save takes its tag" : ""));
    }
  }

  void note_pruned(const wire::Pruned& pruned) const {
    for (const std::uint64_t id : pruned.ids()) history().own_generations.erase(id);
    std::vector<std::string> live;
    for (const std::string& name : pruned.tables()) {
      if (catalog().find(name_space(), name) != nullptr || history().saved_names.contains(name))
        live.push_back(name);
    }
    if (live.empty() || is_for_cluster()) return;
    state().warn(caller(),
                 fmt::format("this save has pruned the last generation in {:?} that held these "
                             "tables: {}. Save them again, with a tag or to another folder",
                             request_.folder(), list_names(live)));
  }

  wire::Save request_;
  std::map<std::string, Chosen> tables_;  // By saved name, which is their order in the checkpoint.
  wire::FolderSummary folder_;
  wire::Generation generation_;
};

}  // namespace

std::unique_ptr<JobTask> make_save_task(SchedulerState& state, Catalog& catalog,
                                        const TaskOrder& order) {
  return std::make_unique<SaveTask>(state, catalog, order);
}

}  // namespace shardwire

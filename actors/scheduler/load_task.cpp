// A load: shard 0 reads the manifest, and every shard verifies its part of the checkpoint. Only
// when all have succeeded do the workers get their Adam step counts, and the shards replace rows.
#include "actors/scheduler/task.hpp"
#include "storage/checkpoint/shard_restore.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

class LoadTask final : public JobTask {
 public:
  LoadTask(SchedulerState& state, Catalog& catalog, const Request& request)
      : JobTask(state, catalog, request), request_(request.frame.header.load()) {}

  bool locks_catalog() const override { return true; }

 private:
  void begin() override {
    plan_.Clear();
    wire::Header read;
    *read.mutable_read_manifest() = request_;
    ask({read}, [this](FanOut::Answers& answers) {
      wire::Generation& generation = *answers.front().header.mutable_generation();
      answer_.mutable_generation()->set_number(generation.number());
      answer_.mutable_generation()->set_blob(std::move(*generation.mutable_blob()));
      *plan_.mutable_generation() = std::move(generation);
      const Status planned = plan_tables();
      planned.ok() ? prepare() : finish(planned);
    });
  }

  Status plan_tables() try {
    std::size_t new_tables = 0;
    for (wire::Generation::Table& table : *plan_.mutable_generation()->mutable_tables()) {
      const TableDefinition saved = from_wire(table.definition()).value();
      const wire::TableEntry& entry = *plan_.add_tables() = catalog().plan(saved, new_tables);
      check_fit(saved, from_wire(entry.definition()).value()).value();
      fit_steps(table, state().members.shape());
    }
    return {};
  } catch (const Error& error) {
    return error.status();
  }

  void prepare() {
    plan_.set_folder(request_.folder());
    plan_.set_shards(static_cast<std::uint32_t>(shard_count()));
    std::vector<wire::Header> requests(shard_count());
    for (std::uint32_t shard = 0; shard < requests.size(); ++shard) {
      plan_.set_shard(shard);
      *requests[shard].mutable_prepare_load() = plan_;
    }
    ask(std::move(requests), [this](FanOut::Answers&) { adopt(); });
  }

  void adopt() {
    commit();
    wire::Header news;
    for (int i = 0; i < plan_.tables_size(); ++i) {
      catalog().adopt(plan_.tables(i));
      if (!counts_steps(from_wire(plan_.tables(i).definition()).value().optimizer)) continue;
      wire::Steps::Table& steps = *news.mutable_resume_steps()->add_tables();
      steps.set_id(plan_.tables(i).id());
      *steps.mutable_by_rank() = plan_.generation().tables(i).steps();
      catalog().resume_steps(steps);
    }
    news.has_resume_steps() ? tell_workers(news, [this] { replace_rows(); }) : replace_rows();
  }

  void replace_rows() {
    wire::Header request;
    request.mutable_commit_load();
    ask(std::vector(shard_count(), request), [this](FanOut::Answers&) {
      state().context.log.info("loaded generation {} of {:?}", answer_.generation().number(),
                               request_.folder());
      finish({}, answer_);
    });
  }

  wire::Load request_;
  wire::PrepareLoad plan_;
  wire::Header answer_;
};

}  // namespace

std::unique_ptr<JobTask> make_load_task(SchedulerState& state, Catalog& catalog,
                                        const Request& request) {
  return std::make_unique<LoadTask>(state, catalog, request);
}

}  // namespace shardwire

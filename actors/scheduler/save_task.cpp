// A save: shard 0 locks the folder, every shard writes a layer, and shard 0 publishes them. The
// scheduler itself needs no access to the folder.
#include "actors/scheduler/task.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {
namespace {

class SaveTask final : public JobTask {
 public:
  SaveTask(SchedulerState& state, Catalog& catalog, const Request& request)
      : JobTask(state, catalog, request), request_(request.frame.header.save()) {}

  bool repairs_loss() const override { return false; }

 private:
  void begin() override {
    wire::Header lock;
    lock.set_lock_folder(request_.folder());
    ask({lock},
        [this](FanOut::Answers& answers) { write_layers(answers.front().header.generation()); });
  }

  void write_layers(const wire::Generation& newest) {
    generation_.set_number(newest.number() + 1);
    generation_.set_blob(request_.blob());
    generation_.set_partitions(state().members.shape().partitions);
    tables_ = catalog().entries();

    std::vector<wire::Header> requests(shard_count());
    for (int shard = 0; std::cmp_less(shard, shard_count()); ++shard) {
      wire::WriteLayer& write = *requests[shard].mutable_write_layer();
      write.set_folder(request_.folder());
      write.set_shard(shard);
      write.mutable_layer()->set_generation(generation_.number());
      write.mutable_layer()->set_id(state().context.loop.random() | 1U);
      for (const wire::TableEntry& table : tables_) write.add_tables(table.id());

      auto& layers = *generation_.add_shards()->mutable_layers();
      if (request_.incremental() && shard < newest.shards_size()) {
        layers = newest.shards(shard).layers();
        if (!layers.empty() && layers.size() < max_layers) write.set_base(layers.rbegin()->id());
      }
      *layers.Add() = write.layer();
    }
    ask(std::move(requests), [this](FanOut::Answers& answers) { publish(answers); });
  }

  void publish(const FanOut::Answers& answers) {
    for (int shard = 0; shard < generation_.shards_size(); ++shard) {
      const wire::LayerWritten& written = answers[shard].header.layer_written();
      auto& layers = *generation_.mutable_shards(shard)->mutable_layers();
      layers.rbegin()->set_size(written.size());
      if (written.whole()) layers.DeleteSubrange(0, layers.size() - 1);
    }
    for (int table = 0; std::cmp_less(table, tables_.size()); ++table) list_table(table, answers);

    commit();
    wire::Header request;
    *request.mutable_publish()->mutable_generation() = generation_;
    request.mutable_publish()->set_keep(request_.keep());
    ask({request}, [this](FanOut::Answers&) {
      state().context.log.info("saved generation {} in {:?}", generation_.number(),
                               request_.folder());
      state().publish(CheckpointSaved{request_.folder(), generation_.number()});
      finish({});
    });
  }

  void list_table(int number, const FanOut::Answers& answers) {
    const wire::TableEntry& table = tables_[number];
    wire::Generation::Table entry;
    *entry.mutable_definition() = table.definition();
    auto& steps = *entry.mutable_steps();
    if (counts_steps(from_wire(table.definition()).value().optimizer))
      steps.Resize(static_cast<int>(state().members.shape().workers), 0);
    for (const FanOut::Answer& answer : answers) {
      const auto& written = answer.header.layer_written().tables();
      if (number >= written.size() || written[number].was_dropped()) return;
      const wire::LayerWritten::Table& part = written[number];
      entry.set_rows(entry.rows() + part.rows());
      steps.Resize(std::max(steps.size(), part.steps_size()), 0);
      for (int rank = 0; rank < part.steps_size(); ++rank)
        steps[rank] = std::max(steps[rank], part.steps(rank));
    }
    fit_steps(entry, state().members.shape());
    *generation_.add_tables() = std::move(entry);
  }

  wire::Save request_;
  std::vector<wire::TableEntry> tables_;
  wire::Generation generation_;
};

}  // namespace

std::unique_ptr<JobTask> make_save_task(SchedulerState& state, Catalog& catalog,
                                        const Request& request) {
  return std::make_unique<SaveTask>(state, catalog, request);
}

}  // namespace shardwire

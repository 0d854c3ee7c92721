// Times calls on tables that have 16-bit rows, admission or eviction, against a plain table's.
#include <fmt/format.h>

#include <numeric>

#include "../ours.hpp"
#include "../race.hpp"
#include "id_stream.hpp"
#include "suite.hpp"

namespace shardwire::bench::policies {
namespace {

constexpr TableShape policy_shape{std::size_t{1} << 21U, 64};
constexpr std::size_t policy_rounds = 21;
constexpr std::size_t steps_per_turn = 32;

std::vector<TableDefinition> variants(const Optimizer& optimizer, bool with_dtypes) {
  const auto variant = [&](const char* name, std::optional<MinCount> admit,
                           std::optional<Eviction> evict, Dtype dtype = Dtype::float32) {
    return TableDefinition{.name = name,
                           .dim = policy_shape.dim,
                           .optimizer = optimizer,
                           .dtype = dtype,
                           .admit = admit,
                           .evict = evict};
  };
  std::vector all{
      variant("plain", {}, {}),
      variant("MinCount", MinCount{3}, {}),
      variant("LeastRecent", {}, LeastRecent{policy_shape.rows}),
      variant("LeastFrequent", {}, LeastFrequent{policy_shape.rows}),
      variant("Idle", {}, Idle{.steps = 1000}),
      variant("MinCount and LeastFrequent", MinCount{3}, LeastFrequent{policy_shape.rows})};
  if (!with_dtypes) return all;
  all.push_back(variant("bf16", {}, {}, Dtype::bf16));
  all.push_back(variant("fp16", {}, {}, Dtype::fp16));
  return all;
}

/// A step is a pull and an update. `next_batch(contender, is_update)` gives their keys.
void race_steps(const Worker& worker, const char* title,
                const std::vector<TableDefinition>& definitions, std::size_t warm_up_steps,
                const auto& next_batch) {
  Slots rows = worker.slots(max_batch, policy_shape.dim).value();
  std::vector<Table> tables;
  std::vector<Turn> turns;
  std::vector<Samples> pulls(definitions.size());
  std::vector<Samples> updates(definitions.size());
  for (std::size_t number = 0; number < definitions.size(); ++number) {
    const Table table = tables.emplace_back(worker.table(definitions[number]).value());
    for_each_batch(policy_shape.rows,
                   [&](std::span<const Key> keys) { table.put(keys, rows).wait().value(); });
    const auto step = [&, number, table] {
      std::span<const Key> keys = next_batch(number, false);
      const double pull_us = time_us([&] { table.pull(keys, rows).wait().value(); });
      keys = next_batch(number, true);
      return std::pair(pull_us, time_us([&] { table.update(keys, rows).wait().value(); }));
    };
    for (std::size_t i = 0; i < warm_up_steps; ++i) step();
    turns.emplace_back([&, number, step] {
      Samples pull_us(steps_per_turn);
      Samples update_us(steps_per_turn);
      for (std::size_t i = 0; i < steps_per_turn; ++i) std::tie(pull_us[i], update_us[i]) = step();
      // Means, unlike medians, include the calls that wait for growth or eviction.
      const auto mean = [](const Samples& all) {
        return std::reduce(all.begin(), all.end()) / steps_per_turn;
      };
      return pulls[number].emplace_back(mean(pull_us)) +
             updates[number].emplace_back(mean(update_us));
    });
  }
  const std::vector<Samples> steps = race(policy_rounds, turns);
  fmt::print("| {} | Pull, µs | Ratio | Update, µs | Ratio | Both |\n", title);
  for (std::size_t i = 0; i < tables.size(); ++i) {
    fmt::print("| {} | {:.0f} | {:.2f} | {:.0f} | {:.2f} | {:.2f} |\n", definitions[i].name,
               quantile(pulls[i], 0.5), median_ratio(pulls[i], pulls[0]), quantile(updates[i], 0.5),
               median_ratio(updates[i], updates[0]), median_ratio(steps[i], steps[0]));
    tables[i].drop().value();
  }
}

}  // namespace

void run(const std::string& way) {
  const std::unique_ptr<Child> job = way == "embedded" ? nullptr : start_job(way);
  const Worker worker = join_job(way, job.get(), "");
  // Each call has other keys than the one before, so that it finds no row in the cache.
  const Batches uniform = make_batches({Operation::pull, max_batch}, policy_shape.rows);
  for (const auto& [title, optimizer] :
       {std::pair<const char*, Optimizer>("Rows that exist, SGD", Sgd{}),
        {"Rows that exist, Adagrad", Adagrad{}}}) {
    const std::vector<TableDefinition> all = variants(optimizer, true);
    std::vector<std::size_t> calls(all.size());
    race_steps(worker, title, all, 0, [&](std::size_t number, bool) -> const std::vector<Key>& {
      return uniform[calls[number]++ % (uniform.size() - 1)];
    });
  }
  const std::vector<TableDefinition> all = variants(Sgd{}, false);
  std::vector<IdStream> streams(all.size());
  std::vector<const std::vector<Key>*> pulled(all.size());
  race_steps(worker, "An endless stream, SGD", all, 1200,
             [&](std::size_t number, bool is_update) -> const std::vector<Key>& {
               if (!is_update) pulled[number] = &streams[number].next_full_batch();
               return *pulled[number];
             });
}

}  // namespace shardwire::bench::policies

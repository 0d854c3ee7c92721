#pragma once

#include <shardwire/testing/harness.hpp>

#include <map>

#include "history.hpp"

namespace simulation {

/// A bf16 table with admission and eviction that only one worker uses. Its keys all lie on the
/// first shard, which has room for 2 rows. It must end like an exact LRU cache, so a request that
/// is sent again must not count twice, and a save and a load must keep all counts and ages.
class BoundedRows {
 public:
  BoundedRows(const sw::Worker& worker, int shards)
      : worker_(worker),
        table_(worker
                   .table({.name = "bounded " + std::to_string(worker.rank()),
                           .dim = 1,
                           .optimizer = sw::Sgd{.lr = 1},
                           .init = sw::Constant{50},
                           .routing = sw::ByModulo{},
                           .dtype = sw::Dtype::bf16,
                           .admit = sw::MinCount{2, 256},
                           .evict = sw::LeastRecent{room * shards}})
                   .value()) {}

  void change(std::uint64_t random) {
    const std::array<sw::Key, 1> key{random % keys * spacing};
    const auto row = std::make_shared<std::array<float, 1>>(std::array{1.0F});
    const std::uint64_t kind = (random >> 8U) % 4;
    sw::Rpc call;
    if (kind == 0) call = table_.pull(key, *row);
    if (kind == 1) call = table_.update(key, *row);
    if (kind > 1) call = table_.update_and_pull(key, *row, *row);
    call.then([row](const sw::Status&) {});
    use(key[0], kind != 0);
  }

  void check_across_a_load(auto& random) {
    const std::string& name = table_.definition().name;
    for (int save = 0; save < 2; ++save) {
      check();
      worker_.save("/" + name, {.incremental = true, .tables = {name}}).wait().value();
      if (save == 1) worker_.load("/" + name, {.tables = {name}}).value();
      for (int calls = 0; calls < 3; ++calls) change(random());
    }
    check();
  }

  void check() const {
    std::array<float, keys> rows{};
    std::array<float, keys> expected{};
    table_.pull(std::array<sw::Key, keys>{0, spacing, 2 * spacing}, rows, {.create = false})
        .wait()
        .value();
    for (const auto& [key, value] : rows_) expected.at(key / spacing) = value;
    guarantee(rows == expected, "each appearance counts once, and the least recent row goes");
  }

 private:
  static constexpr std::size_t keys = 3;
  static constexpr std::size_t room = 2;
  static constexpr sw::Key spacing = 8;  // The job's number of partitions.

  void use(sw::Key key, bool updates) {
    const auto found = std::ranges::find(rows_, key, &std::pair<sw::Key, float>::first);
    float value = 50;
    if (found != rows_.end()) {
      value = found->second;
      rows_.erase(found);
    } else if (!updates || ++appearances_[key] % 2 != 0) {
      return;
    }
    rows_.emplace_back(key, updates ? value - 1 : value);
    if (rows_.size() > room) rows_.erase(rows_.begin());
  }

  const sw::Worker& worker_;
  sw::Table table_;
  std::vector<std::pair<sw::Key, float>> rows_;  // The most recent last.
  std::map<sw::Key, int> appearances_;           // Without a row.
};

}  // namespace simulation

#pragma once

#include <shardwire/testing/harness.hpp>

#include <map>

#include "history.hpp"

namespace simulation {

/// A table that only one worker uses, with puts, adds, erases and pulls whose Rpcs are dropped. At
/// the end, the table must equal a `std::map` given the same operations. The map's new rows take
/// their initial values from a job with no faults.
class OwnRows {
 public:
  explicit OwnRows(const sw::Worker& worker)
      : table_(worker.table(definition(worker.rank())).value()), rank_(worker.rank()) {}

  void change(std::uint64_t random) {
    const std::array<sw::Key, 1> key{random % keys};
    const std::array<float, 1> value{static_cast<float>((random >> 8U) % 100)};
    const std::uint64_t kind = (random >> 16U) % 4;
    float& row = model_.try_emplace(key[0], new_rows(rank_)[key[0]]).first->second;
    if (kind == 0) {
      (void)table_.put(key, value);
      row = value[0];
    } else if (kind == 1) {
      (void)table_.add(key, value);
      row += value[0];
    } else {
      const auto out = std::make_shared<std::array<float, 1>>();
      table_.pull(key, *out).then([out](const sw::Status&) {});
      if (kind == 2) return;
      (void)table_.erase(key);
      model_.erase(key[0]);
    }
  }

  void check() const {
    guarantee(table_.count().value() == model_.size(), "erased rows stay erased");
    for (const auto& [key, expected] : model_) {
      std::array<float, 1> row{};
      table_.pull(std::array{key}, row).wait().value();
      guarantee(row[0] == expected, "writes keep their order, and new rows their value");
    }
  }

 private:
  static constexpr std::size_t keys = 3;
  using Rows = std::array<float, keys>;

  static sw::TableDefinition definition(int rank) {
    return {.name = "own " + std::to_string(rank), .dim = 1, .init = sw::Normal{}};
  }

  static const Rows& new_rows(int rank) {
    static std::map<int, Rows> known;
    const auto [entry, is_new] = known.try_emplace(rank);
    if (is_new) {
      sw::Harness fault_free;
      fault_free.worker(0)
          .table(definition(rank))
          .value()
          .pull(std::array<sw::Key, keys>{0, 1, 2}, entry->second)
          .wait()
          .value();
    }
    return entry->second;
  }

  sw::Table table_;
  int rank_;
  std::map<sw::Key, float> model_;
};

}  // namespace simulation

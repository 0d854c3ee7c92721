// A small, repeatable training run with every kind of optimizer state.
#pragma once

#include <random>

#include "tests/actors/job.hpp"

namespace shardwire {

using Contents = std::map<std::string, std::map<Key, Floats>>;

inline std::vector<TableDefinition> training_tables() {
  return {{.name = "adagrad", .dim = 5, .optimizer = Adagrad{}, .routing = ByModulo{}},
          {.name = "adam", .dim = 3, .optimizer = Adam{}, .init = Normal{}},
          {.name = "empty", .dim = 1},
          {.name = "momentum", .dim = 2, .optimizer = Sgd{.momentum = 0.9F}},
          // Puts every row on one shard, which leaves the other shards empty.
          {.name = "row-wise", .dim = 4, .optimizer = RowWiseAdagrad{}, .routing = ByRange{}}};
}

/// Updates some rows of each table, and erases a few.
inline void train(const Worker& worker, int first_step, int end_step, Key keys = 200) {
  for (const TableDefinition& definition : training_tables()) {
    const Table table = worker.table(definition).value();
    for (int step = first_step; step < end_step && definition.name != "empty"; ++step) {
      std::mt19937_64 random(step);
      Keys batch(keys / 4);
      for (Key& key : batch) key = random() % keys;
      Floats gradients(batch.size() * definition.dim);
      for (float& gradient : gradients) gradient = static_cast<float>(random() % 17) - 8;
      table.update(batch, gradients).wait().value();
      table.erase(Keys{random() % keys, random() % keys}).wait().value();
    }
  }
}

/// Returns all rows of a `Table` or a `SavedTable`.
std::map<Key, Floats> rows_of(const auto& table) {
  const std::size_t dim = table.definition().dim;
  std::map<Key, Floats> rows;
  for (Cursor cursor; !cursor.done();) {
    const RowBatch batch = table.scan(cursor).value();
    for (std::size_t i = 0; i < batch.keys.size(); ++i) {
      const float* row = batch.rows.data() + (i * dim);
      EXPECT_TRUE(rows.emplace(batch.keys.span()[i], Floats(row, row + dim)).second);
    }
  }
  return rows;
}

inline Contents contents_of(const Worker& worker) {
  Contents contents;
  for (const TableDefinition& definition : worker.tables().value())
    contents[definition.name] = rows_of(worker.table(definition).value());
  return contents;
}

inline Contents contents_of(const Checkpoint& checkpoint) {
  Contents contents;
  for (const SavedTable& table : checkpoint.tables())
    contents[table.definition().name] = rows_of(table);
  return contents;
}

/// For a checkpoint that another CPU has written, on which sums may round differently.
inline void expect_close(Contents found, const Contents& expected) {
  for (const auto& [name, rows] : expected) {
    ASSERT_EQ(found.at(name).size(), rows.size());
    for (const auto& [key, row] : rows)
      EXPECT_THAT(found[name][key], testing::Pointwise(testing::FloatNear(1e-6F), row));
  }
}

/// `size` bytes that differ with `seed`, and have no repeating pattern.
inline std::string noise(std::size_t size, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string bytes;
  while (bytes.size() < size) {
    const std::uint64_t word = random();
    bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

/// Returns the tables' contents after `steps` training steps with no save or load.
inline Contents unbroken_run(int steps) {
  Job job({});
  train(job.worker(), 0, steps);
  return contents_of(job.worker());
}

}  // namespace shardwire

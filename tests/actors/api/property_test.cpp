// Random calls, many in flight, must give what a single-threaded map gives.
#include <fmt/core.h>

#include <list>
#include <map>
#include <random>

#include "storage/table/row_table.hpp"
#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

constexpr float momentum = 0.5F;

/// Momentum makes two steps differ from one summed step. All factors are powers of two, so every
/// result is exact.
class Model {
 public:
  explicit Model(const TableDefinition& definition) : dim_(definition.dim), fresh_(definition, 1) {}

  std::size_t size() const { return rows_.size(); }
  bool has(Key key) const { return rows_.contains(key); }
  void erase(Key key) { rows_.erase(key); }
  void clear() { rows_.clear(); }

  Floats pull(const Keys& keys, bool create) {
    Floats values;
    for (const Key key : keys) {
      const Floats one = create || has(key) ? row(key).values : Floats(dim_);
      values.insert(values.end(), one.begin(), one.end());
    }
    return values;
  }

  void put(const Keys& keys, const Floats& values) {
    for (std::size_t i = 0; i < keys.size(); ++i)
      std::copy_n(&values[i * dim_], dim_, row(keys[i]).values.begin());
  }

  void add(const Keys& keys, const Floats& deltas) {
    for (const auto& [key, sum] : sums(keys, deltas)) {
      Floats& values = row(key).values;
      std::ranges::transform(values, sum, values.begin(), std::plus());
    }
  }

  void update(const Keys& keys, const Floats& gradients, float rate) {
    for (const auto& [key, sum] : sums(keys, gradients)) {
      Row& state = row(key);
      for (std::size_t i = 0; i < dim_; ++i) {
        state.velocities[i] = (momentum * state.velocities[i]) + sum[i];
        state.values[i] -= rate * state.velocities[i];
      }
    }
  }

 private:
  struct Row {
    Floats values;
    Floats velocities;
  };

  Row& row(Key key) {
    const auto [entry, is_new] = rows_.try_emplace(key, Row{Floats(dim_), Floats(dim_)});
    if (is_new) fresh_.pull({&key, 1}, true, {entry->second.values}).value();
    return entry->second;
  }

  std::map<Key, Floats> sums(const Keys& keys, const Floats& values) const {
    std::map<Key, Floats> totals;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      Floats& sum = totals.try_emplace(keys[i], dim_).first->second;
      std::transform(sum.begin(), sum.end(), &values[i * dim_], sum.begin(), std::plus());
    }
    return totals;
  }

  std::size_t dim_;
  RowTable fresh_;  // Used only for the initial values of new rows.
  std::map<Key, Row> rows_;
};

class Driver {
 public:
  Driver(Way way, int shards, std::uint64_t seed)
      : random_(seed),
        // Only calls of several KiB lend segments.
        wide_(seed % 3 == 1),
        job_({.way = way,
              .servers = shards == 3 ? 1 : shards,
              .settings = {.shards = shards == 3 ? 3 : 1,
                           .partitions = pick({7, 100, 1024}),
                           .chunk_bytes = wide_ ? pick<std::size_t>({20'000, 1 << 18})
                                                : pick<std::size_t>({1, 100, 1000, 1 << 18}),
                           .in_flight_bytes = pick<std::size_t>({5000, 1 << 28})},
              .seed = seed,
              .servers_apart = way == Way::shm || way == Way::rdma}),
        table_(job_.table({.name = "t",
                           .dim = wide_ ? 523 : pick<std::size_t>({1, 3, 16}),
                           .optimizer = Sgd{.lr = 1, .momentum = momentum},
                           .init = Normal{},
                           .seed = seed,
                           .routing = pick<Routing>({ByHash{}, ByModulo{}, ByRange{0, 99}})})),
        model_(table_.definition()) {}

  void run() {
    for (int i = 0; i < (wide_ ? 80 : 150) && !testing::Test::HasFailure(); ++i) {
      start_call();
      while (open_.size() > random_() % 8) check_oldest();
      if (random_() % 16 == 0) {
        EXPECT_EQ(table_.count().value(), model_.size());
      }
    }
    while (!open_.empty()) check_oldest();
    EXPECT_TRUE(succeeds(job_.worker().flush().wait()));
  }

 private:
  struct OpenCall {
    Floats input;
    Floats output;
    std::optional<Slots> input_slots;
    std::optional<Slots> slots;
    std::vector<std::uint8_t> found;
    Floats expected;
    std::vector<std::uint8_t> expected_found;
    Rpc rpc;
  };

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return std::data(choices)[random_() % choices.size()];
  }

  Keys random_keys() {
    Keys keys(pick({0, 1, 2, 10, 60}));
    const Key spread = pick({4, 120, 120, 2000});
    for (Key& key : keys) key = (random_() % spread) - 2;
    if (random_() % 3 == 0) {  // No repeats, and with ByRange each shard's keys together.
      std::ranges::sort(keys);
      keys.erase(std::ranges::unique(keys).begin(), keys.end());
    }
    return keys;
  }

  void start_call() {
    const Keys keys = random_keys();
    const std::size_t dim = table_.definition().dim;
    OpenCall& call = open_.emplace_back();
    call.input.resize(keys.size() * dim);
    for (float& value : call.input) value = static_cast<float>(random_() % 17) - 8;
    Rows<const float> input = call.input;
    if (random_() % 2 == 0) {
      input = call.input_slots.emplace(job_.worker().slots(keys.size(), dim).value());
      std::ranges::copy(call.input, call.input_slots->values().begin());
    }
    const auto output = [&]() -> Rows<float> {
      if (call.input_slots && random_() % 3 == 0)
        return *(call.slots = std::exchange(call.input_slots, {}));
      if (random_() % 2 == 0) return call.output = Floats(call.input.size(), -1);
      return call.slots.emplace(job_.worker().slots(keys.size() + (random_() % 3), dim).value());
    };
    table_.set_learning_rate(pick({1.0F, 0.25F})).value();

    const std::uint64_t kind = random_() % 32;
    if (kind < 10) {
      const bool create = random_() % 2 == 0;
      call.found.resize(pick<std::size_t>({0, keys.size()}), 9);
      for (std::size_t i = 0; i < call.found.size(); ++i)
        call.expected_found.push_back(model_.has(keys[i]) ? 1 : 0);
      call.expected = model_.pull(keys, create);
      call.rpc = table_.pull(keys, output(), {.create = create, .found = call.found});
      return;
    }
    if (kind < 14) {
      model_.put(keys, call.input);
      call.rpc = table_.put(keys, input);
    } else if (kind < 18) {
      model_.add(keys, call.input);
      call.rpc = table_.add(keys, input);
    } else if (kind < 23) {
      model_.update(keys, call.input, table_.learning_rate());
      call.rpc = table_.update(keys, input);
    } else if (kind < 28) {
      model_.update(keys, call.input, table_.learning_rate());
      call.expected = model_.pull(keys, true);
      call.rpc = table_.update_and_pull(keys, input, output());
    } else if (kind < 31) {
      for (const Key key : keys) model_.erase(key);
      call.rpc = table_.erase(keys);
    } else {
      model_.clear();
      call.rpc = table_.clear();
    }
    if (random_() % 4 == 0) abandon_newest();
  }

  /// The write must finish without its Rpc and its buffers.
  void abandon_newest() {
    OpenCall& call = open_.back();
    call.rpc = {};
    std::ranges::fill(call.input, 1e9F);
    for (auto* slots : {&call.input_slots, &call.slots}) {
      if (*slots) std::ranges::fill((*slots)->values(), 1e9F);
    }
    open_.pop_back();
  }

  void check_oldest() {
    OpenCall& call = open_.front();
    EXPECT_TRUE(succeeds(call.rpc.wait()));
    if (call.slots) {
      EXPECT_EQ(call.slots->status(), Code::ok);
      const std::span<float> used = call.slots->values().first(call.input.size());
      call.output.assign(used.begin(), used.end());
    }
    EXPECT_EQ(call.output, call.expected);
    EXPECT_EQ(call.found, call.expected_found);
    open_.pop_front();
  }

  std::mt19937_64 random_;
  bool wide_;
  Job job_;
  Table table_;
  Model model_;
  std::list<OpenCall> open_;
};

using RandomCalls = testing::TestWithParam<std::tuple<Way, int>>;

INSTANTIATE_TEST_SUITE_P(Property, RandomCalls,
                         testing::Combine(testing::Values(Way::embedded, Way::tcp, Way::sim,
                                                          Way::shm, Way::rdma),
                                          testing::Values(1, 3, 7)),
                         [](const auto& each) {
                           return fmt::format("{}_{}_shards", name_of(std::get<0>(each.param)),
                                              std::get<1>(each.param));
                         });

TEST_P(RandomCalls, GiveWhatAMapGives) {
  const auto [way, shards] = GetParam();
  const std::uint64_t seeds = way == Way::rdma ? 2 : 12;  // RDMA runs in a slow, emulated VM.
  for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Driver(way, shards, seed).run();
  }
}

}  // namespace
}  // namespace shardwire

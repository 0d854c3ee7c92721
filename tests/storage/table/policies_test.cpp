// Admission and eviction on one shard, and the records that every change ends in.
#include <map>
#include <numeric>
#include <random>

#include "storage/table/row_table.hpp"
#include "tests/matchers.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

std::vector<Key> key_range(Key first, std::size_t count) {
  std::vector<Key> keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

/// A table of one float a row, which starts as 10 and falls by 1 with each update.
struct PolicyTable : RowTable {
  PolicyTable(std::optional<MinCount> admit, std::optional<Eviction> policy,
              std::uint32_t partitions = 4)
      : RowTable({.name = "t", .dim = 1, .init = Constant{10}, .admit = admit, .evict = policy},
                 partitions) {}

  void update(const std::vector<Key>& keys) {
    if (evictor() != nullptr) evictor()->pass_steps(1);
    apply({Write::Kind::update, keys, std::vector(keys.size(), 1.0F), {1}}).value();
    evict(SIZE_MAX);
  }

  std::vector<float> read(const std::vector<Key>& keys, bool creates = false) {
    std::vector<float> rows(keys.size());
    pull(keys, creates, {rows}).value();
    evict(SIZE_MAX);
    return rows;
  }

  std::ptrdiff_t count_of(const std::vector<Key>& keys) const {
    return std::ranges::count_if(keys, [this](Key key) { return contains(key); });
  }
};

TEST(Admission, AKeyGetsItsRowAtItsThirdUpdateHoweverOftenItIsPulled) {
  PolicyTable table(MinCount{3}, {});
  table.apply({Write::Kind::put, key_range(2, 1), std::vector{5.0F}}).value();
  for (const float expected : {0.0F, 0.0F, 9.0F, 8.0F}) {
    table.read({1, 1, 1}, true);
    table.update({1, 2});
    EXPECT_THAT(table.read({1, 3}, true), testing::ElementsAre(expected, 0));
  }
  EXPECT_THAT(table.read({2}), testing::ElementsAre(1));
  const RowCounts counts = table.take_counts();
  EXPECT_EQ(counts.admissions, 2);
  EXPECT_EQ(counts.refusals, 2);
}

TEST(Admission, ARefusedWriteCountsNothing) {
  RowTable table({.name = "t", .dim = 1, .max_rows_per_shard = 1, .admit = MinCount{2}}, 1);
  const auto add = [&](const std::vector<Key>& keys) {
    return table.apply({Write::Kind::add, keys, std::vector(keys.size(), 1.0F)});
  };
  add({1, 2}).value();
  EXPECT_TRUE(fails(add({1, 2, 3}), Code::limit_reached));
  EXPECT_TRUE(succeeds(add({1, 3})));
  EXPECT_TRUE(table.contains(1));
  EXPECT_EQ(table.size(), 1);
}

TEST(Admission, AFullSketchForgetsOldKeysAndAdmitsNoneEarly) {
  PolicyTable table(MinCount{2, 40'000}, {});  // Room for 10,000 keys.
  for (Key first = 0; first < 100'000; first += 1000) table.update(key_range(first, 1000));
  EXPECT_LE(table.size(), 1);
  table.update(key_range(99'000, 1000));
  EXPECT_EQ(table.count_of(key_range(99'000, 1000)), 1000);
  table.update(key_range(0, 1000));
  EXPECT_LE(table.count_of(key_range(0, 1000)), 1);
}

TEST(Eviction, ASmallTableIsAnExactLru) {
  PolicyTable table({}, LeastRecent{20});
  std::vector<Key> order;  // The most recent last.
  std::mt19937 random(1);
  for (int call = 0; call < 2000; ++call) {
    const Key key = random() % 40;
    table.read({random() % 40});
    random() % 2 == 0 ? table.update({key}) : static_cast<void>(table.read({key}, true));
    std::erase(order, key);
    order.push_back(key);
    if (order.size() > 20) order.erase(order.begin());
    ASSERT_EQ(table.count_of(order), order.size());
    ASSERT_EQ(table.size(), order.size());
  }
}

TEST(Eviction, AStreamOfNewKeysTakesNoBusyRowAndNoMoreMemory) {
  for (const Eviction& policy : {Eviction(LeastRecent{5000}), Eviction(LeastFrequent{5000}),
                                 Eviction(Idle{.steps = 1000, .max_rows = 5000})}) {
    PolicyTable table({}, policy);
    std::size_t held_when_full = 0;
    for (Key step = 1; step <= 200; ++step) {
      table.update(key_range(0, 500));
      table.update(key_range(step * 1000, 300));
      ASSERT_EQ(table.size(), std::min<Key>(500 + (300 * step), 5000));
      if (step == 20) held_when_full = table.held_bytes();
    }
    EXPECT_THAT(table.read(key_range(0, 500)), testing::Each(10 - 200));
    EXPECT_EQ(table.count_of(key_range(200'000, 300)), 300);
    EXPECT_EQ(table.held_bytes(), held_when_full);
  }
}

TEST(Eviction, FrequentRowsOutlastRecentOnesUntilTheirCountsFade) {
  PolicyTable table({}, LeastFrequent{2000});
  for (int time = 0; time < 3; ++time) table.update(key_range(0, 100));
  Key next = 1000;
  for (; next < 20'000; next += 100) table.update(key_range(next, 100));
  EXPECT_EQ(table.count_of(key_range(0, 100)), 100);
  const std::vector<Key> busy = key_range(next, 1000);
  for (int time = 0; time < 2100; ++time) table.read(busy, true);  // Two half-lives.
  for (next += 1000; next < 40'000; next += 100) table.update(key_range(next, 100));
  EXPECT_EQ(table.count_of(key_range(0, 100)), 0);
}

TEST(Eviction, AnIdleRowGoesNeverEarlyAndAtMostAQuarterLate) {
  PolicyTable table({}, Idle{.steps = 40, .seconds = 60});
  table.evictor()->set_time(1h);
  for (Key step = 0; step < 150; ++step) {
    table.update(key_range(step * 100, 100));
    if (step < 52) continue;
    ASSERT_EQ(table.count_of(key_range((step - 40) * 100, 100)), 100);
    ASSERT_EQ(table.count_of(key_range((step - 52) * 100, 100)), 0);
  }
  table.evictor()->set_time(1h + 60s);
  table.read({14'999}, true);
  EXPECT_EQ(table.size(), 41 * 100);
  table.evictor()->set_time(1h + 76s);
  table.evict(SIZE_MAX);
  EXPECT_EQ(table.size(), 1);
}

TEST(Eviction, WorksInSlicesAndSparesPinnedRows) {
  for (const Key pinned : {Key{50}, Key{150}, Key{5000}}) {
    PolicyTable table({}, LeastRecent{100});
    table.create(key_range(0, pinned)).value();
    table.create(key_range(pinned, 20'000)).value();
    int slices = 1;
    while (!table.evict(10'000, [=](Key key) { return key < pinned; })) ++slices;
    EXPECT_GT(slices, 20);
    EXPECT_EQ(table.count_of(key_range(0, pinned)), pinned);
    EXPECT_EQ(table.size(), std::max<Key>(pinned, 100));
  }
}

/// Applies the records of each change to a second table, twice.
class Follower final : public RowListener {
 public:
  explicit Follower(RowTable& source) : source_(source), copy_(source.definition(), 3) {
    source.add_listener(*this);
  }

  void on_written(std::span<const Key> keys, std::span<const RowId> ids) noexcept override {
    std::vector<std::byte> rows(keys.size() * source_.layout().row.bytes());
    std::vector<std::byte> states(keys.size() * source_.layout().state.bytes());
    std::vector<std::uint64_t> usage(keys.size());
    source_.copy_out(ids, rows, states, usage);
    restore_twice(
        {source_.layout(), {}, keys, rows, states, usage, source_.evictor()->usage().clock()});
  }
  void on_used(std::span<const Key> /*keys*/, std::span<const RowId> /*rows*/) noexcept override {}
  void on_erased(std::span<const Key> keys, std::span<const RowId> /*rows*/) noexcept override {
    restore_twice({source_.layout(), keys});
  }

  RowTable& copy() { return copy_; }

 private:
  void restore_twice(const RowRecords& records) {
    copy_.restore(records);
    copy_.restore(records);
  }

  RowTable& source_;
  RowTable copy_;
};

std::map<Key, std::vector<float>> rows_with_state(RowTable& table) {
  std::map<Key, std::vector<float>> all;
  for (ScanPosition position = 0; position < table.partitioner().end();) {
    const auto [keys, rows] = table.scan(position, true);
    for (std::size_t i = 0, width = rows.size() / std::max<std::size_t>(keys.size(), 1);
         i < keys.size(); ++i)
      all[keys.data()[i]].assign(rows.data() + (i * width), rows.data() + ((i + 1) * width));
  }
  return all;
}

TEST(RowRecords, EveryKindOfChangeReachesAListenerAndMayBeAppliedTwice) {
  for (const std::optional<MinCount>& admit :
       {std::optional<MinCount>(), std::optional(MinCount{2})}) {
    RowTable table({.name = "t",
                    .dim = 3,
                    .optimizer = Adam{},
                    .init = Normal{},
                    .dtype = Dtype::bf16,
                    .admit = admit,
                    .evict = LeastFrequent{30}},
                   2);
    Follower follower(table);
    std::mt19937 random(1);
    for (std::uint64_t step = 1; step <= 500; ++step) {
      const std::vector<Key> keys = key_range(random() % 60, 1 + (random() % 5));
      std::vector<float> values(keys.size() * 9);
      std::ranges::generate(values,
                            [&] { return std::uniform_real_distribution<float>()(random); });
      const std::uint64_t kind = random() % 6;
      (kind == 5 ? table.pull(keys, true, {values})
                 : table.apply({static_cast<Write::Kind>(kind), keys, values, {0.1F, step}}))
          .value();
      table.evict(SIZE_MAX);
      ASSERT_EQ(rows_with_state(follower.copy()), rows_with_state(table)) << "at step " << step;
    }
    EXPECT_GT(table.take_counts().evictions, 0);
  }
}

}  // namespace
}  // namespace shardwire

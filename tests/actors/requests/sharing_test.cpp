// Brokers that give a shard the worker's memory: the copies saved, and revoking that access.
#include <fmt/core.h>
#include <sys/resource.h>

#include <fstream>
#include <thread>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t wide = 256;
constexpr std::size_t row_bytes = wide * sizeof(float);

Table open_table(Job& job, Routing routing = ByHash{}) {
  return job.table(
      {.name = "t", .dim = wide, .optimizer = Sgd{1}, .init = Constant{1}, .routing = routing});
}

bool holds_only(std::span<const float> values, std::initializer_list<float> allowed) {
  const float* const first = allowed.begin();
  const float* const last = allowed.end() - 1;
  return std::ranges::all_of(values,
                             [=](float value) { return value == *first || value == *last; });
}

std::size_t segments_mapped_by(pid_t process) {
  std::ifstream maps(fmt::format("/proc/{}/maps", process));
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find("memfd:shardwire") != std::string::npos ? 1 : 0;
  }
  return count;
}

enum class Memory : std::uint8_t { slots, span };

/// Rows in `Slots` or in a vector.
class Buffer {
 public:
  Buffer(const Worker& worker, Memory memory, std::size_t rows)
      : plain_(memory == Memory::span ? rows * wide : 0) {
    if (memory == Memory::slots) slots_.emplace(worker.slots(rows, wide).value());
  }

  std::span<float> values() { return slots_ ? slots_->values() : plain_; }
  void fill(float value) { std::ranges::fill(values(), value); }

  template <class Float>
  Rows<Float> rows() {
    return slots_ ? Rows<Float>(*slots_) : Rows<Float>(plain_);
  }

 private:
  Floats plain_;
  std::optional<Slots> slots_;
};

/// A server is stopped by a signal while it moves a call's rows.
struct FrozenMidCopy : testing::TestWithParam<std::tuple<Way, Memory, int>> {
  /// Repeats the call until server 0 is caught with some of its rows in `output` and some not, and
  /// the call has timed out. The server is then still frozen.
  void time_out_halfway(const std::function<Rpc(std::chrono::milliseconds)>& start) {
    for (auto timeout = 100ms;;) {
      output.fill(untouched);
      const Rpc rpc = start(timeout);
      while (!rpc.ready() && !has_begun()) std::this_thread::yield();
      job.processes.front().freeze();
      const Status status = rpc.wait();
      if (!status.ok() && has_begun()) {
        EXPECT_TRUE(fails(status, Code::timed_out, "server"));
        return;
      }
      job.processes.front().thaw();
      if (!status.ok()) timeout += timeout / 2;
    }
  }

  // Keys are routed by modulo, so the first is server 0's. This read races on purpose.
  [[gnu::no_sanitize("thread")]] bool has_begun() {
    return *static_cast<volatile float*>(output.values().data()) != untouched;
  }

  static constexpr float untouched = 7;
  Way way = std::get<0>(GetParam());
  Job job{{.way = way,
           .servers = std::get<2>(GetParam()),
           .settings = {.dead_after = 300s},
           .servers_apart = true}};
  Table table = open_table(job, ByModulo{});
  Keys keys = first_keys(way == Way::rdma ? 2048 : 16'384);
  Buffer input{job.worker(), std::get<1>(GetParam()), keys.size()};
  Buffer output{job.worker(), std::get<1>(GetParam()), keys.size()};
};

INSTANTIATE_TEST_SUITE_P(Brokers, FrozenMidCopy,
                         testing::Combine(testing::Values(Way::tcp, Way::shm, Way::rdma),
                                          testing::Values(Memory::slots, Memory::span),
                                          testing::Values(1, 2)),
                         [](const auto& each) {
                           return fmt::format(
                               "{}_{}_{}_servers", name_of(std::get<0>(each.param)),
                               std::get<1>(each.param) == Memory::slots ? "slots" : "span",
                               std::get<2>(each.param));
                         });

TEST_P(FrozenMidCopy, AShardThatThawsNeitherWritesNorReadsTheBuffers) {
  time_out_halfway(
      [&](auto timeout) { return table.pull(keys, output.rows<float>(), {.timeout = timeout}); });
  output.fill(3);
  job.processes.front().thaw();
  ASSERT_GT(table.count().value(), 0);  // The server has finished the pull.
  EXPECT_TRUE(holds_only(output.values(), {3}));

  // Gradients of zero change nothing, however often they are applied.
  time_out_halfway([&](auto timeout) {
    return table.update_and_pull(keys, input.rows<const float>(), output.rows<float>(), {timeout});
  });
  EXPECT_TRUE(holds_only(input.values(), {0}));
  input.fill(1000);
  output.fill(3);
  job.processes.front().thaw();
  ASSERT_GT(table.count().value(), 0);
  EXPECT_TRUE(holds_only(output.values(), {3}));
  EXPECT_TRUE(succeeds(table.pull(keys, output.rows<float>()).wait()));
  EXPECT_TRUE(holds_only(output.values(), {1}));
}

struct Segments : testing::TestWithParam<Way> {
  /// What the worker's broker does for a pull and an update, once they have run before.
  BrokerCounters cost_of_a_step(Job& job, const Table& table, Buffer& buffer) const {
    BrokerCounters before;
    for (int step = 0; step < 2; ++step) {
      before = job.worker().statistics().brokers.at(name_of(GetParam()));
      table.pull(keys, buffer.rows<float>()).wait().value();
      EXPECT_TRUE(holds_only(buffer.values(), {step == 0 ? 1.0F : 0.0F}));
      table.update(keys, buffer.rows<const float>()).wait().value();
    }
    const BrokerCounters after = job.worker().statistics().brokers.at(name_of(GetParam()));
    return {.copied_bytes = after.copied_bytes - before.copied_bytes,
            .registrations = after.registrations - before.registrations};
  }

  Keys keys = first_keys(1024);
};

INSTANTIATE_TEST_SUITE_P(Brokers, Segments, testing::Values(Way::shm, Way::rdma),
                         [](const auto& each) { return name_of(each.param); });

TEST_P(Segments, LinksCopyNoRowsAndASteadyRunRegistersNothing) {
  Job job({.way = GetParam(), .servers = 3, .servers_apart = true});
  for (const Memory memory : {Memory::slots, Memory::span}) {
    for (const Routing routing : {Routing(ByHash{}), Routing(ByRange{0, 1023})}) {
      const Table table = open_table(job, routing);
      Buffer buffer(job.worker(), memory, keys.size());
      const BrokerCounters cost = cost_of_a_step(job, table, buffer);
      EXPECT_LT(cost.copied_bytes, keys.size() * row_bytes / 16);
      EXPECT_EQ(cost.registrations, 0);
      table.drop().value();
    }
  }
}

TEST_P(Segments, ADroppedWriteFinishesFromTheOldPages) {
  Job job({.way = GetParam(), .servers = 2, .servers_apart = true});
  const Table table = open_table(job);
  Buffer buffer(job.worker(), Memory::slots, keys.size());
  buffer.fill(5);
  job.processes.front().freeze();
  (void)table.add(keys, buffer.rows<const float>());
  EXPECT_TRUE(holds_only(buffer.values(), {5}));
  buffer.fill(1000);
  job.processes.front().thaw();
  EXPECT_TRUE(succeeds(table.pull(keys, buffer.rows<float>()).wait()));
  EXPECT_TRUE(holds_only(buffer.values(), {6}));
}

TEST_P(Segments, WritesThatAreAlwaysDroppedSettleDown) {
  Job job({.way = GetParam(), .servers_apart = true});
  const Table table = open_table(job);
  keys.resize(64);
  Buffer buffer(job.worker(), Memory::slots, keys.size());
  for (int i = 0; i < 30; ++i) {
    buffer.fill(1);
    (void)table.add(keys, buffer.rows<const float>());
    buffer.fill(1000);
    job.worker().flush().wait().value();
  }
  EXPECT_LT(job.worker().statistics().brokers.at("rdma").registrations, 8);
  EXPECT_LT(segments_mapped_by(job.processes.front().pid()), 8);
  EXPECT_TRUE(holds_only(pull(table, keys), {31}));
}

TEST(Segments, AShardThatCannotMapOneGetsACopy) {
  Job job({.way = Way::shm, .servers_apart = true});
  const Table table = open_table(job);
  const Keys keys = first_keys(64);
  EXPECT_TRUE(holds_only(pull(table, keys), {1}));
  rlim_t pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", job.processes.front().pid())) >> pages;
  const rlim_t bytes = (pages * getpagesize()) + (rlim_t{32} << 20U);
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(prlimit(job.processes.front().pid(), RLIMIT_AS, &limit, nullptr), 0);
  Slots slots = job.worker().slots((std::size_t{64} << 20U) / row_bytes, wide).value();
  EXPECT_TRUE(succeeds(table.pull(keys, slots).wait()));
  EXPECT_TRUE(holds_only(slots.values().first(keys.size() * wide), {1}));
}

TEST(Segments, ShardsUnmapSlotsThatAreGone) {
  Job job({.way = Way::shm, .servers_apart = true});
  const Table table = open_table(job);
  const Keys keys = first_keys(64);
  const std::size_t before = segments_mapped_by(job.processes.front().pid());
  for (int i = 0; i < 50; ++i) {
    Slots slots = job.worker().slots(keys.size(), wide).value();
    table.pull(keys, slots).wait().value();
    EXPECT_GT(segments_mapped_by(job.processes.front().pid()), before);
  }
  // The server must unmap the segments even though the worker makes no more calls.
  while (segments_mapped_by(job.processes.front().pid()) != before) std::this_thread::yield();
}

TEST(Segments, ManySlotsWorkAndLeaveMostDescriptorsAlone) {
  Job job({.way = Way::shm, .servers_apart = true});
  const Table table = open_table(job);
  const Keys keys = first_keys(16);
  const auto open_files = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  const auto before = open_files();
  std::deque<Slots> all;
  for (int i = 0; i < 600; ++i) {
    table.pull(keys, all.emplace_back(job.worker().slots(keys.size(), wide).value()))
        .wait()
        .value();
    ASSERT_TRUE(holds_only(all.back().values(), {1}));
  }
  EXPECT_LE(open_files() - before, 256);

  // With no segment to move to, the first slots become private.
  job.processes.front().freeze();
  EXPECT_TRUE(fails(table.pull(keys, all.front(), {.timeout = 10ms}).wait(), Code::timed_out));
  EXPECT_TRUE(holds_only(all.front().values(), {1}));
  std::ranges::fill(all.front().values().first(wide), 3);
  job.processes.front().thaw();
  table.add(keys, all.back()).wait().value();
  table.pull(keys, all.back()).wait().value();
  EXPECT_TRUE(holds_only(all.back().values(), {2}));
  EXPECT_TRUE(holds_only(all.front()[0], {3}));
}

}  // namespace
}  // namespace shardwire

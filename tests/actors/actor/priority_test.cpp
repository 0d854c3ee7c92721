#include <google/protobuf/empty.pb.h>

#include <mutex>

#include "tests/actors/job.hpp"
#include "transport/precedence.hpp"

namespace shardwire {
namespace {

using Nothing = google::protobuf::Empty;

/// Records one letter per request, in the order in which the shard handled the requests.
class RequestLog {
 public:
  void add(char letter) {
    const std::scoped_lock lock(mutex_);
    letters_ += letter;
  }
  std::string take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(letters_, {});
  }

 private:
  // ThreadSanitizer cannot see synchronization through shared memory that is mapped twice.
  std::mutex mutex_;
  std::string letters_;
};

struct RecordingService : Service<Nothing, Nothing> {
  RecordingService(std::shared_ptr<RequestLog> shared_log, char service_letter)
      : request_log(std::move(shared_log)), letter(service_letter) {}
  void on(const Nothing& /*request*/, const ServerCall<Nothing>& call) override {
    request_log->add(letter);
    call.answer();
  }
  std::shared_ptr<RequestLog> request_log;
  char letter;
};

/// A job whose optimizer and services record every request in `request_log`.
class Priority : public testing::TestWithParam<Way> {
 protected:
  Table table(const std::string& name, std::size_t dim = 1) {
    return job.table({.name = name, .dim = dim, .optimizer = CustomOptimizer{"recorder"}});
  }
  static void write(const Table& table, char letter, std::size_t rows = 1) {
    (void)table.update(first_keys(rows), Floats(rows * table.definition().dim, letter));
  }
  void call(const std::string& service, std::uint8_t priority) {
    (void)job.worker().service<Nothing, Nothing>(service).with_priority(priority).call(Role::server,
                                                                                       {});
  }

  /// Runs `start` in one task on the worker's loop while the shard is frozen, so that its requests
  /// queue up. Returns their letters in the order in which the shard then handles them.
  std::string handling_order(const std::function<void()>& start) {
    {
      const auto frozen = job.freeze_shard();
      std::promise<void> started;
      job.worker().post([&] {
        start();
        started.set_value();
      });
      started.get_future().wait();
      // After this round trip, the worker has sent every request that it can.
      job.worker().dead_nodes().value();
    }
    job.worker().flush().wait().value();
    return request_log->take();
  }

  std::shared_ptr<RequestLog> request_log = std::make_shared<RequestLog>();
  Job job{{.way = GetParam(),
           .extensions =
               Extensions()
                   .add_service<RecordingService>(Role::server, "s", request_log, 's')
                   .add_service<RecordingService>(Role::server, "u", request_log, 'u')
                   .add_optimizer("recorder", [shared_log = request_log](const RowUpdate& update) {
                     shared_log->add(static_cast<char>(update.gradient[0]));
                   })}};
};

INSTANTIATE_TEST_SUITE_P(Brokers, Priority, testing::Values(Way::tcp, Way::shm, Way::rdma),
                         [](const auto& test) { return name_of(test.param); });

TEST_P(Priority, OvertakesOtherTablesButKeepsEachTablesOrder) {
  const Table a = table("a");
  const Table b = table("b");
  const Table c = table("c");
  const auto start = [&](std::uint8_t scale) {
    for (int i = 0; i < 8; ++i) write(a, 'a');
    write(b.with_priority(scale), 'b');
    write(c.with_priority(static_cast<std::uint8_t>(2 * scale)), 'c');
    write(a.with_priority(static_cast<std::uint8_t>(3 * scale)), 'A');
  };
  EXPECT_EQ(handling_order([&] { start(0); }), "aaaaaaaabcA");
  EXPECT_EQ(handling_order([&] { start(1); }), "cbaaaaaaaaA");
}

TEST(Precedence, AFrameIsOvertakenABoundedNumberOfTimes) {
  Precedence low{.stream = 1};
  int passes = 0;
  while (low.lets_pass({.stream = 2, .priority = 1})) ++passes;
  EXPECT_EQ(passes, 1024);
}

TEST_P(Priority, OvertakesOtherServices) {
  const std::string order = handling_order([&] {
    for (int i = 0; i < 8; ++i) call("s", 0);
    for (int i = 0; i < 4; ++i) call("u", 1);
  });
  EXPECT_EQ(order.size(), 12);
  // An actor handles one message each time it is scheduled, so a few 's' calls may come first.
  EXPECT_LT(order.rfind('u'), 6) << order;
}

TEST_P(Priority, PassesBulkThatWaitsForTheLink) {
  constexpr std::size_t rows = 48;
  std::vector<Table> bulk;
  for (const char* name : {"0", "1", "2", "3", "4", "5", "6", "7"})
    bulk.push_back(table(name, 16'384));
  const Table small = table("small");
  const Table urgent = table("urgent").with_priority(1);
  const std::string order = handling_order([&] {
    for (const Table& bulk_table : bulk) write(bulk_table, 'b', rows);
    write(small, 'n');
    write(urgent, 'u');
  });
  EXPECT_EQ(order.size(), (bulk.size() * rows) + 2);
  EXPECT_EQ(order.back(), 'n');
  EXPECT_LT(order.find('u'), order.size() / 2) << order;
}

TEST_P(Priority, RepliesThatPassEachOtherLandInTheirOwnSlots) {
  constexpr std::size_t dim = 4096;
  const Keys keys = first_keys(128);
  std::vector<Table> tables;
  std::vector<Slots> slots;
  for (std::uint8_t i = 0; i < 4; ++i) {
    tables.push_back(
        job.table(
               {.name = std::to_string(i), .dim = dim, .init = Constant{static_cast<float>(i + 1)}})
            .with_priority(i));
    slots.push_back(job.worker().slots(keys.size(), dim).value());
  }
  std::vector<Rpc> calls;
  calls.reserve(tables.size());
  for (std::size_t i = 0; i < tables.size(); ++i) calls.push_back(tables[i].pull(keys, slots[i]));
  wait_all(calls).value();
  for (std::size_t i = 0; i < tables.size(); ++i)
    EXPECT_EQ(std::ranges::count(slots[i].values(), static_cast<float>(i + 1)), keys.size() * dim);
}

}  // namespace
}  // namespace shardwire

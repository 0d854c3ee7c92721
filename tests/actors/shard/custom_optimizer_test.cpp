#include <shardwire/testing/gtest.hpp>

#include "tests/actors/job.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

/// Adds an optimizer whose state is the sum of the gradients. It sets each element of the row to
/// state * step * lr * parameters[0].
Extensions with_summing() {
  return Extensions().add_optimizer("summing", [](const RowUpdate& update) {
    if (update.gradient[0] < 0) throw std::runtime_error("a gradient below 0");
    update.state[0] += update.gradient[0];
    std::ranges::fill(update.row, update.state[0] * static_cast<float>(update.step) * update.lr *
                                      update.parameters[0]);
  });
}

TableDefinition summed(const std::string& optimizer = "summing") {
  return {.name = "t", .dim = 2, .optimizer = CustomOptimizer{optimizer, 0.5F, 1, {4}}};
}

TEST(CustomOptimizers, GetSummedGradientsAndTheirStateSurvivesACheckpoint) {
  const Scratch scratch;
  {
    Job job({.servers = 3, .extensions = with_summing()});
    const Table table = job.table(summed());
    table.update(Keys{1, 2, 1}, Floats{1, 0, 5, 0, 2, 0}).wait().value();
    EXPECT_EQ(pull(table, {1, 2}), (Floats{6, 6, 10, 10}));
    job.worker().save(scratch / "c").wait().value();
  }
  Job job({.servers = 2, .extensions = with_summing()});
  job.worker().load(scratch / "c").value();
  const Table table = job.worker().find_table("t").value();
  EXPECT_EQ(table.definition(), summed());
  table.update(Keys{1}, Floats{1, 0}).wait().value();
  EXPECT_EQ(pull(table, {1}), (Floats{16, 16}));

  Job stock({});
  EXPECT_TRUE(fails(stock.worker().load(scratch / "c"), Code::not_found, "no optimizer called"));
  Job other({.extensions = with_summing().add_optimizer("other", [](const RowUpdate&) {})});
  other.table(summed("other"));
  EXPECT_TRUE(fails(other.worker().load(scratch / "c"), Code::conflict));
}

TEST(CustomOptimizers, OneThatThrowsFailsOnlyThatCall) {
  TestJob job({.extensions = with_summing()});
  const Table table = job.worker(0).table(summed()).value();
  const Status status = table.update(Keys{1}, Floats{-1, 0}).wait();
  EXPECT_TRUE(fails(status, Code::service_error, "a gradient below 0"));
  EXPECT_TRUE(status.may_have_applied());
  EXPECT_TRUE(succeeds(table.update(Keys{1}, Floats{1, 0}).wait()));
}

TEST(CustomOptimizers, AWrongDefinitionIsRefused) {
  TestJob job({.extensions = with_summing()});
  const auto open = [&](const CustomOptimizer& optimizer) {
    return job.worker(0).table({.name = "t", .dim = 1, .optimizer = optimizer});
  };
  EXPECT_TRUE(fails(open({"absent"}), Code::not_found, "no optimizer called \"absent\""));
  EXPECT_TRUE(fails(open({}), Code::invalid_argument, "name"));
  EXPECT_TRUE(fails(open({.name = "summing", .state_width = 1U << 20U}), Code::invalid_argument,
                    "state_width"));
  EXPECT_TRUE(fails(open({.name = "summing", .parameters = Floats(65)}), Code::invalid_argument,
                    "64 parameters"));
  EXPECT_TRUE(succeeds(open({"summing"})));
}

}  // namespace
}  // namespace shardwire

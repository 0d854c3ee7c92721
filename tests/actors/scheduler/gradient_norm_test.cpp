#include <shardwire/testing/harness.hpp>
#include <shardwire/training.hpp>

#include <limits>

#include "tests/actors/job.hpp"
#include "tests/actors/warnings.hpp"

namespace shardwire {
namespace {

using detail::Training;
using testing::HasSubstr;

struct GradientNorm : testing::Test {
  Table table_of(int rank) {
    return job.worker(rank)
        .table({.name = "t",
                .dim = 1,
                .optimizer = Sgd{.lr = 1},
                .consistency = Consistency::synchronous})
        .value();
  }

  void SetUp() override {
    table_of(0).update(Keys{1, 2}, Floats{1, 4}).wait().value();
    table_of(1).update(Keys{1, 3}, Floats{2, 12}).wait().value();
  }

  double squared_norm() {
    return Training::squared_norms(job.worker(0), std::vector{table_of(0)}).at(0);
  }

  Rpc step_with_scale(int rank, float scale) {
    const std::vector<Training::Stepped> tables{{table_of(rank), 1, scale}};
    return Training::step(job.worker(rank), tables);
  }

  Floats rows_after_step(const Rpc& other_step, float scale) {
    step_with_scale(0, scale).wait().value();
    other_step.wait().value();
    return pull(table_of(0), {1, 2, 3});
  }

  Harness job{{.servers = 3, .workers = 2}};
};

TEST_F(GradientNorm, IsOfTheSumOverAllWorkersAndTheStepScalesThatSum) {
  const Rpc step = step_with_scale(1, 0.5F);
  EXPECT_EQ(squared_norm(), 13 * 13);
  EXPECT_EQ(rows_after_step(step, 0.5F), (Floats{-1.5, -2, -6}));
}

TEST_F(GradientNorm, AWorkersScaleAppliesOnlyToItsOwnGradients) {
  EXPECT_EQ(rows_after_step(job.worker(1).step(), 0.5F), (Floats{-2.5, -2, -12}));
}

TEST_F(GradientNorm, LeavesOutWhatAWorkerHasDiscarded) {
  Training::discard_staged(table_of(1));
  const Rpc step = job.worker(1).step();
  EXPECT_EQ(squared_norm(), 17);
  EXPECT_EQ(rows_after_step(step, 1), (Floats{-1, -4, 0}));
}

TEST_F(GradientNorm, TimesOutWithoutLosingUpdatesIfAWorkerIsLate) {
  EXPECT_THAT([&] { squared_norm(); }, testing::ThrowsMessage<Error>(HasSubstr("worker 1")));
  EXPECT_EQ(rows_after_step(job.worker(1).step(), 1), (Floats{-3, -4, -12}));
}

TEST_F(GradientNorm, FailsIfAWorkerHasDied) {
  job.kill("worker 1");
  EXPECT_THAT([&] { squared_norm(); }, testing::ThrowsMessage<Error>(HasSubstr("worker 1")));
}

TEST(GradientsThatAreNotFinite, AreAppliedWithOneWarning) {
  for (const Way way : {Way::embedded, Way::shm, Way::tcp}) {
    Job job({.way = way, .settings = {.log_level = "warn"}});
    const Table table = job.table({.name = "t", .dim = 19});
    Floats gradients(2 * table.definition().dim, 1);
    const auto update = [&] { table.update(Keys{1, 2}, gradients).wait().value(); };
    EXPECT_EQ(warnings_during(update), "");
    gradients.back() = std::numeric_limits<float>::infinity();
    EXPECT_THAT(warnings_during(update), HasSubstr("table \"t\" had gradients that are NaN"));
    EXPECT_EQ(warnings_during(update), "");
    EXPECT_EQ(pull(table, {2}).back(), -gradients.back());
  }
}

}  // namespace
}  // namespace shardwire

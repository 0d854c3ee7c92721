#include "actors/launch.hpp"

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using Variables = std::map<std::string, std::string>;

Result<Launch> launch_under(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  Result<Launch> launch = Status();
  try {
    launch = find_launch({});
  } catch (const Error& error) {
    launch = error.status();
  }
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return launch;
}

TEST(Launch, SlurmTasksMeetOnTheFirstHostAtAPortOfTheirStep) {
  Variables srun{{"SLURM_PROCID", "5"},
                 {"SLURM_STEP_NUM_TASKS", "8"},
                 {"SLURM_LOCALID", "1"},
                 {"SLURM_STEP_TASKS_PER_NODE", "4(x2)"},
                 {"SLURM_STEP_NODELIST", "gpu[07-08]"},
                 {"SLURM_JOB_ID", "41"},
                 {"SLURM_STEP_ID", "0"}};
  const Launch launch = launch_under(srun).value();
  EXPECT_EQ(launch.settings.rank, 5);
  EXPECT_EQ(launch.settings.servers, 8);
  EXPECT_TRUE(launch.hosts_server && !launch.hosts_scheduler);
  EXPECT_THAT(*launch.settings.scheduler, testing::StartsWith("gpu07:2"));
  srun["SLURM_STEP_ID"] = "1";
  EXPECT_NE(launch_under(srun).value().settings.scheduler, launch.settings.scheduler);
  srun["SHARDWIRE_PORT"] = "7000";
  EXPECT_EQ(launch_under(srun).value().settings.scheduler, "gpu07:7000");
}

TEST(Launch, HostListsOfEveryShapeGiveTheirFirst) {
  EXPECT_EQ(first_host_of("solo"), "solo");
  EXPECT_EQ(first_host_of("a1,b[2-3]"), "a1");
  EXPECT_EQ(first_host_of("r[3,5]n[010-012]-ib,x"), "r3n010-ib");
}

TEST(Launch, SeparateServersAreNotBroughtAlong) {
  const Launch launch =
      launch_under(
          {{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "head"}, {"SHARDWIRE_SERVERS", "3"}})
          .value();
  EXPECT_TRUE(launch.hosts_scheduler && !launch.hosts_server);
}

TEST(Launch, ABadVariableIsNamed) {
  EXPECT_TRUE(fails(launch_under({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), Code::invalid_argument,
                    "RANK is \"2\""));
  EXPECT_TRUE(fails(launch_under({{"DMLC_ROLE", "boss"}}), Code::invalid_argument, "DMLC_ROLE"));
  EXPECT_TRUE(fails(
      launch_under(
          {{"DMLC_ROLE", "server"}, {"DMLC_PS_ROOT_URI", "head"}, {"DMLC_INTERFACE", "nosuch0"}}),
      Code::invalid_argument, "DMLC_INTERFACE"));
}

}  // namespace
}  // namespace shardwire

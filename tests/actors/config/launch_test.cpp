#include "actors/config/launch.hpp"

#include <unistd.h>

#include "actors/config/launchers.hpp"
#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

using Variables = std::map<std::string, std::string>;

Result<Launch> launch_under(const Variables& variables, const Settings& given = {}) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  Result<Launch> launch = Status();
  try {
    launch = find_launch(given);
  } catch (const Error& error) {
    launch = error.status();
  }
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return launch;
}

Variables changed(Variables variables, const Variables& changes) {
  for (const auto& [name, value] : changes) variables[name] = value;
  return variables;
}

/// Such as "5 of 8 at gpu07".
std::string seat_under(const Variables& variables) {
  const Result<Launch> launch = launch_under(variables);
  if (!launch.ok()) return launch.status().message();
  const std::string scheduler = launch.value().settings.scheduler.value_or("");
  if (scheduler.empty()) return "alone";
  return fmt::format("{} of {} at {}", launch.value().rank, launch.value().size,
                     parse_address(scheduler).value().host);
}

/// The variables that srun gives the second of two tasks on separate hosts.
const Variables second_of_two_tasks{{"SLURM_PROCID", "1"},
                                    {"SLURM_STEP_NUM_TASKS", "2"},
                                    {"SLURM_LOCALID", "0"},
                                    {"SLURM_STEP_TASKS_PER_NODE", "1(x2)"},
                                    {"SLURM_STEP_NODELIST", "gpu[07-08]"},
                                    {"SLURM_JOB_NODELIST", "gpu[06-08]"},
                                    {"SLURMD_NODENAME", "gpu08"}};

TEST(Launch, MpichRanksFormOneJob) {
  const Variables mpich{
      {"PMI_RANK", "5"}, {"PMI_SIZE", "8"}, {"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "4"}};
  EXPECT_EQ(seat_under(changed(mpich, {{"MPI_LOCALNRANKS", "8"}})), "5 of 8 at 127.0.0.1");
  EXPECT_EQ(seat_under(changed(mpich, {{"MASTER_ADDR", "head"}})), "5 of 8 at head");
  EXPECT_THAT(seat_under(mpich), testing::HasSubstr("set MASTER_ADDR"));
  // In an allocation, srun's tasks are mpiexec's daemons.
  const Variables in_slurm = changed(second_of_two_tasks, mpich);
  EXPECT_EQ(seat_under(in_slurm), "5 of 8 at gpu06");
  EXPECT_THAT(seat_under(changed(in_slurm, {{"PMI_RANK", "0"}})),
              testing::HasSubstr("set MASTER_ADDR=gpu08"));
}

TEST(Launch, VariablesThatOnlyRepeatThoseOfSrunChangeNothing) {
  EXPECT_EQ(seat_under(changed(second_of_two_tasks, {{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}})),
            "1 of 2 at gpu07");
  EXPECT_EQ(seat_under(changed(second_of_two_tasks,
                               {{"NODE_RANK", "1"}, {"LOCAL_RANK", "0"}, {"WORLD_SIZE", "2"}})),
            "1 of 2 at gpu07");
}

TEST(Launch, LightningRanksFormOneJob) {
  const Variables lightning{
      {"NODE_RANK", "0"}, {"LOCAL_RANK", "2"}, {"WORLD_SIZE", "8"}, {"MASTER_ADDR", "head"}};
  EXPECT_EQ(seat_under(lightning), "2 of 8 at 127.0.0.1");
  EXPECT_EQ(seat_under(changed(lightning, {{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}})),
            "2 of 8 at 127.0.0.1");
  const Variables second_host = changed(lightning, {{"NODE_RANK", "1"}});
  EXPECT_THAT(seat_under(second_host), testing::HasSubstr("set LOCAL_WORLD_SIZE"));
  EXPECT_EQ(seat_under(changed(second_host, {{"LOCAL_WORLD_SIZE", "4"}})), "6 of 8 at head");
}

TEST(Launch, ALauncherThatCannotBeReadIsAnErrorUnlessTheSchedulerIsGiven) {
  for (const std::string name :
       {"WORLD_SIZE", "LOCAL_RANK", "PMIX_RANK", "PMI_ID", "PALS_RANKID"}) {
    const Variables variables{{name, "2"}};
    EXPECT_TRUE(fails(launch_under(variables), Code::invalid_argument, name + "=2 shows"));
    EXPECT_FALSE(
        launch_under(changed(variables, {{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}}))
            .ok());
    EXPECT_TRUE(launch_under(variables, {.scheduler = ""}).ok());
    EXPECT_TRUE(launch_under(changed(variables, {{"SHARDWIRE_SCHEDULER", "head:7000"}})).ok());
  }
  EXPECT_EQ(seat_under({{"WORLD_SIZE", "1"}, {"LOCAL_RANK", "-1"}}), "alone");
  EXPECT_EQ(seat_under({{"RANK", "64"}}), "alone");
  EXPECT_EQ(seat_under({{"RANK", "0"}, {"WORLD_SIZE", "1"}, {"PMIX_RANK", "3"}}), "alone");
}

TEST(Launch, OpenMpiRanksMeetOnTheHostOfMpirun) {
  const Variables mpirun{{"OMPI_COMM_WORLD_RANK", "5"}, {"OMPI_COMM_WORLD_SIZE", "8"}};
  EXPECT_EQ(
      seat_under(changed(mpirun, {{"OMPI_MCA_orte_hnp_uri", "12.0;tcp://10.0.0.1,10.1.0.1:5000"}})),
      "5 of 8 at 10.0.0.1");
  const Variables version_5 = changed(mpirun, {{"PMIX_NAMESPACE", "prterun-gpu-07-4242@1"}});
  EXPECT_EQ(seat_under(version_5), "5 of 8 at gpu-07");
  EXPECT_THAT(seat_under(changed(mpirun, {{"PMIX_NAMESPACE", "prterun-"}})),
              testing::HasSubstr("set MASTER_ADDR"));

  const Variables rank_0 = changed(version_5, {{"OMPI_COMM_WORLD_RANK", "0"}});
  std::array<char, 256> name{};
  ASSERT_EQ(gethostname(name.data(), name.size() - 1), 0);
  const std::string host = name.data();
  EXPECT_THAT(seat_under(rank_0), testing::HasSubstr("set MASTER_ADDR=" + host));
  EXPECT_EQ(seat_under(changed(rank_0, {{"PMIX_NAMESPACE", "prterun-" + host + "-1@1"}})),
            "0 of 8 at " + host);
}

TEST(Launch, AJobOnLoopbackHasATokenUnlessItIsInsecure) {
  const auto token_under = [](const Variables& variables) {
    return launch_under(variables).value().scheduler_settings.token.value_or("");
  };
  const Variables torchrun{{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "2"}};
  const std::string token = token_under(torchrun);
  EXPECT_NE(token, "");
  EXPECT_EQ(launch_under(changed(torchrun, {{"RANK", "1"}})).value().settings.token, token);
  EXPECT_EQ(token_under({{"DMLC_ROLE", "scheduler"},
                         {"DMLC_NUM_WORKER", "1"},
                         {"DMLC_NUM_SERVER", "1"},
                         {"DMLC_PS_ROOT_URI", "127.0.0.1"},
                         {"DMLC_PS_ROOT_PORT", "7000"}}),
            token);
  EXPECT_EQ(launch_under(torchrun, {.token = "given"}).value().settings.token, "given");
  EXPECT_EQ(token_under(changed(torchrun, {{"SHARDWIRE_INSECURE", "1"}})), "");

  // Other hosts cannot read the per-user token, so it does not permit listening beyond loopback.
  const Variables by_hand{{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "localhost"}};
  EXPECT_EQ(token_under(by_hand), token);
  EXPECT_THAT(*launch_under(by_hand).value().scheduler_settings.listen,
              testing::StartsWith("localhost:"));
  EXPECT_EQ(token_under(changed(by_hand, {{"MASTER_ADDR", "head"}})), "");
  EXPECT_EQ(token_under(changed(torchrun, {{"SHARDWIRE_METRICS", "0.0.0.0:0"}})), "");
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

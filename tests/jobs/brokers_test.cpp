// How real jobs choose their brokers, and what they say when one cannot work. The suite `Rdma`
// needs a device, and runs in the Soft-RoCE guest.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <csignal>

#include "tests/jobs/process.hpp"

namespace shardwire {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// Runs `command` in a mount namespace of its own, after `setup`.
std::string with_mounts(const std::string& setup, const std::string& command) {
  return "unshare --user --map-root-user --mount sh -c '" + setup + " && exec " + command + "'";
}

const std::string no_rdma_core =
    R"(mount --bind /dev/null $(/sbin/ldconfig -p | sed -n "s/.*libibverbs.so.1 .*=> //p"))";

std::string output_of(const std::string& command, int status) {
  Process process(command);
  EXPECT_EQ(process.wait(), status) << process.output();
  return process.output();
}

TEST(Choice, AutoTakesSharedMemoryOnOneHostAndSaysSo) {
  EXPECT_THAT(output_of("shardwire run --log-level info -- probe rows", 0),
              AllOf(testing::ContainsRegex("linked to server 0 .* over shm"),
                    HasSubstr("shm carried"), HasSubstr("rows are right")));
}

TEST(Choice, ABrokerThatIsNamedCarriesEverything) {
  EXPECT_THAT(output_of("shardwire run --transport shm --log-level info -- probe rows", 0),
              AllOf(HasSubstr("shm carried"), Not(HasSubstr("tcp carried"))));
  EXPECT_THAT(output_of("shardwire run --transport tcp --log-level info -- probe rows", 0),
              AllOf(HasSubstr("tcp carried"), Not(HasSubstr("shm carried"))));
}

TEST(Choice, ABrokerThatTheServerLacksIsAnError) {
  EXPECT_THAT(
      output_of("shardwire run --transport tcp -- env SHARDWIRE_TRANSPORT=shm probe rows", 1),
      AllOf(HasSubstr("cannot reach server 0"), HasSubstr("no shm: it offers none")));
}

TEST(Choice, WithoutSharedMemoryAutoWarnsAndShmFails) {
  const std::string starved = " -- prlimit --fsize=1000 probe rows";
  EXPECT_THAT(output_of("shardwire run" + starved, 0),
              AllOf(HasSubstr("over tcp (no shm: cannot make"), HasSubstr("raise `ulimit -f`"),
                    HasSubstr("rows are right")));
  EXPECT_THAT(output_of("shardwire run --transport shm" + starved, 1),
              HasSubstr("raise `ulimit -f`"));
}

TEST(Choice, SlotsThatCannotBeSharedStillWork) {
  EXPECT_THAT(output_of("shardwire run --transport shm -- prlimit --fsize=600000 probe rows", 0),
              AllOf(HasSubstr("slots are not in shared memory"), HasSubstr("rows are right")));
}

TEST(Choice, AFullDevShmMattersNothing) {
  EXPECT_TRUE(exits(with_mounts("mount -t tmpfs -o size=4k none /dev/shm && "
                                "head -c 4096 /dev/zero >/dev/shm/full",
                                "shardwire run --transport shm --servers 2 -- probe rows"),
                    0, "rows are right"));
}

TEST(Choice, AKilledJobLeavesNoSegmentAndNoName) {
  Process job(
      "shardwire run --transport shm -- sh -c 'echo $SHARDWIRE_SCHEDULER; exec probe hang'");
  const std::string name = job.await("shm://");
  job.await("running");
  const std::string worker = std::to_string(job.members("hang").back());
  // Memory of this kind has no name, and ends with the last process that maps it.
  EXPECT_THAT(output_of("grep ' rw-s ' /proc/" + worker + "/maps", 0),
              testing::MatchesRegex("([^\n]*/memfd:shardwire \\(deleted\\)\n)+"));
  const std::string find_name = "grep -q " + name + " /proc/net/unix";
  EXPECT_TRUE(exits(find_name, 0, ""));
  for (const pid_t member : job.members()) kill(member, SIGKILL);
  job.wait();
  while (Process(find_name).wait() == 0) continue;
}

TEST(Choice, WithoutRdmaCoreOnlyRdmaFails) {
  EXPECT_TRUE(exits(with_mounts(no_rdma_core, "shardwire run --transport tcp -- probe rows"), 0,
                    "rows are right"));
  EXPECT_TRUE(exits(with_mounts(no_rdma_core, "shardwire run --transport rdma -- probe rows"), 1,
                    "install rdma-core"));
}

TEST(Doctor, SaysWhatWorksAndWhatToChange) {
  EXPECT_THAT(output_of(with_mounts(no_rdma_core, "prlimit --memlock=65536 shardwire doctor"), 0),
              AllOf(testing::ContainsRegex("tcp +works\n +shm +works\n +rdma +does not work"),
                    HasSubstr("install rdma-core"), testing::ContainsRegex("locked memory +64 KiB"),
                    HasSubstr("raise `ulimit -l`"), testing::ContainsRegex("lo +127.0.0.1"),
                    HasSubstr("instruction set"), HasSubstr("huge pages")));
  EXPECT_TRUE(exits("prlimit --fsize=1000 shardwire doctor --transport shm", 1, "`ulimit -f`"));
}

TEST(Doctor, SaysThatEfaIsNotSupported) {
  const std::string only_efa =
      "mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/rdmap16s27/device && "
      "ln -s ../../bus/pci/drivers/efa /sys/class/infiniband/rdmap16s27/device/driver";
  EXPECT_THAT(output_of(with_mounts(only_efa, "shardwire doctor --transport rdma"), 1),
              AllOf(HasSubstr("rdmap16s27 is an AWS EFA device, which is not supported"),
                    testing::ContainsRegex("rdmap16s27 +AWS EFA")));
}

/// Root may lock any amount, unless it gives that right up.
std::string with_locked_memory(std::size_t kib) {
  return "prlimit --memlock=" + std::to_string(kib << 10U) + " setpriv --bounding-set -ipc_lock ";
}

TEST(Rdma, WorksWithin8MiBOfLockedMemory) {
  EXPECT_TRUE(exits(with_locked_memory(8192) +
                        "shardwire run --transport rdma --servers 2 --workers 2 -- probe rows",
                    0, "rows are right"));
}

TEST(Rdma, SaysHowMuchLockedMemoryItNeedsAtEitherEnd) {
  const auto complaint =
      testing::ContainsRegex("needs [0-9]+ KiB more locked.* 32 KiB are allowed");
  const std::string job = "shardwire run --transport rdma --servers 0 -- ";
  EXPECT_THAT(output_of(job + with_locked_memory(32) + "probe", 1), complaint);
  EXPECT_THAT(output_of("prlimit --memlock=32768: setpriv --bounding-set -ipc_lock " + job +
                            "prlimit --memlock=8388608: probe",
                        1),
              AllOf(HasSubstr("it says"), complaint));
}

TEST(Rdma, AutoTakesItWhereSharedMemoryFails) {
  const std::string token = "env SHARDWIRE_TOKEN=secret ";
  Process scheduler(token + "shardwire scheduler --workers 1");
  const std::string node = token + "SHARDWIRE_SCHEDULER=" + scheduler.await("listening on ") + " ";
  const Process server(node + "shardwire server --listen 0.0.0.0:0");
  EXPECT_THAT(output_of(node + "prlimit --fsize=400000 --memlock=8388608 probe rows", 0),
              AllOf(HasSubstr("over rdma (no shm: "), HasSubstr("rows are right")));
}

TEST(Rdma, TheDeviceAndItsPortCanBeChosen) {
  const std::string job = "shardwire run --transport rdma --rdma-device ";
  EXPECT_TRUE(exits(job + "$RXE_DEVICE:1 -- probe", 0, "sees 8"));
  EXPECT_THAT(output_of(job + "$RXE_DEVICE:2 -- probe", 1),
              HasSubstr("is not among the working ports: rxe0:1"));
}

// The two devices are in different subnets, and neither reaches the other.
TEST(Rdma, LinksAreSpreadOverAListOfDevices) {
  ASSERT_NE(std::getenv("RXE_DEVICE"), nullptr) << "this adds a device, so run it in the guest";
  ASSERT_TRUE(
      exits("sh -c 'ip link add dummy1 up type dummy && "
            "ip address add 198.51.100.1/24 dev dummy1 && "
            "rdma link add rxe1 type rxe netdev dummy1'",
            0, ""));
  Process job("shardwire run --transport rdma --rdma-device rxe0,rxe1:1 --shards 2 -- probe hang");
  job.await("running");
  // A listener's ids are in another state. Each shard has one link, with both its ends here.
  const std::string connected = output_of("rdma resource show cm_id state CONNECT", 0);
  for (const std::string host : {"192.0.2.1", "198.51.100.1"}) {
    EXPECT_THAT(connected, testing::ContainsRegex(
                               fmt::format("comm probe src-addr {0}:[0-9]+ dst-addr {0}", host)));
  }
  EXPECT_THAT(output_of("shardwire run --transport rdma --rdma-device rxe0,rxe7 -- probe", 1),
              HasSubstr(R"("rxe7" is not among the working ports: rxe0:1, rxe1:1)"));
}

// On one host, a launcher's nodes use loopback for TCP. No RDMA port has that address.
TEST(Rdma, UnderALauncherNodesOfferThePortsAddress) {
  const std::string rank =
      "env SHARDWIRE_TOKEN=secret SHARDWIRE_TRANSPORT=rdma SHARDWIRE_TIMEOUT=60 "
      "MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 ";
  Process second(rank + "RANK=1 LOCAL_RANK=1 probe");
  EXPECT_TRUE(exits(rank + "RANK=0 LOCAL_RANK=0 probe", 0, "rank 0 of 2 sees 24"));
  EXPECT_EQ(second.wait(), 0) << second.output();
}

TEST(Rdma, AListenerNeedsAToken) {
  EXPECT_TRUE(
      exits("shardwire server --transport rdma --scheduler 127.0.0.1:1", 1, "set SHARDWIRE_TOKEN"));
}

// No heartbeat could be missed within the test's time, so only the broken link can reveal it.
TEST(Rdma, AServerKilledInTheMiddleOfPullsIsNamedAtOnce) {
  const std::string token = "env SHARDWIRE_TOKEN=secret SHARDWIRE_TRANSPORT=rdma ";
  Process scheduler(token +
                    "shardwire scheduler --listen rdma://$RXE_ADDR:0 --workers 1 "
                    "--dead-after 86400");
  const std::string node = token + "SHARDWIRE_SCHEDULER=" + scheduler.await("listening on ") + " ";
  const Process server(node + "shardwire server");
  Process worker(node + "SHARDWIRE_TIMEOUT=86400 probe hang");
  worker.await("running");
  kill(server.pid(), SIGKILL);
  EXPECT_EQ(worker.wait(), 1);
  EXPECT_THAT(worker.output(), HasSubstr("lost server 0"));
}

TEST(Rdma, CarriesCollectives) {
  EXPECT_THAT(output_of("shardwire run --transport rdma --servers 0 --workers 3 --log-level info "
                        "-- probe collect",
                        0),
              AllOf(HasSubstr("collectives are right"),
                    testing::ContainsRegex("linked to worker 2 .* over rdma"),
                    Not(testing::ContainsRegex("(tcp|shm) carried"))));
}

TEST(Rdma, TheDoctorFindsIt) {
  EXPECT_THAT(output_of("prlimit --memlock=65536 shardwire doctor --transport rdma", 0),
              AllOf(testing::ContainsRegex("rdma +works"), testing::ContainsRegex("rxe0:1 +ACTIVE"),
                    HasSubstr("unlimited, by CAP_IPC_LOCK")));
}

TEST(Rdma, TheBenchmarkCountsWorkRequestsAndNoRegistrations) {
  Process bench(
      "shardwire bench --way rdma --json --rows 8192 --dim 8 --pairs 4 --turn 0.001 "
      "2>/dev/null");
  ASSERT_EQ(bench.wait(), 0);
  const auto calls = nlohmann::json::parse(bench.output()).at("calls");
  EXPECT_EQ(calls.size(), 11);
  for (const auto& call : calls) {
    EXPECT_GT(call.at("per_call").at("work_requests"), 0);
    if (call.at("in_flight") != 1 || call.at("keys") != "uniform") continue;
    // A span is staged in a pooled segment. The pool grows if a call starts before the last one has
    // given its segment back, which may happen once or twice in these 8 or more calls.
    EXPECT_LE(call.at("per_call").at("registrations"), call.at("plain_span") ? 0.25 : 0) << call;
  }
}

}  // namespace
}  // namespace shardwire

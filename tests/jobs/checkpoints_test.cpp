// Checkpoints of real processes, on the real disk.
#include <shardwire/checkpoint.hpp>

#include <fmt/core.h>

#include <csignal>

#include "tests/jobs/process.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

struct Training : testing::Test {
  std::string training(int steps) const { return fmt::format("probe train {} {}", folder, steps); }

  std::string unbroken_digest(int steps) const {
    return Process(fmt::format("probe train {} {}", scratch / "unbroken", steps)).await("digest ");
  }

  Scratch scratch;
  std::string folder = scratch / "ckpt";
};

TEST_F(Training, KilledInSavesAndResumedOnOtherShardCountsItEndsWithTheSameBits) {
  for (int round = 0; round < 12; ++round) {
    Process job(fmt::format("shardwire run --servers {} -- {}", 1 + (round % 4), training(1000)));
    const int first = std::stoi(job.await("resumed at "));
    job.await(fmt::format("saving step {}.", first + 2));
    // Vary the delay, so that the kills hit different stages of the save.
    for (int look = 0; look < round * 20; ++look) (void)Checkpoint::generations(folder);
    for (const pid_t member : job.members()) kill(member, SIGKILL);
    job.wait();
  }
  const int steps = std::stoi(Checkpoint::open(folder).value().blob()) + 3;
  EXPECT_GE(steps, 15);
  EXPECT_TRUE(exits("shardwire run --servers 1 --shards 7 -- " + training(steps), 0,
                    "digest " + unbroken_digest(steps)));
  EXPECT_TRUE(exits("shardwire inspect " + folder, 0, "every page matches"));
}

TEST_F(Training, GoesOnFromTheCheckpointWhenAKilledServerIsReplaced) {
  Process scheduler("shardwire scheduler --servers 2 --workers 1");
  const std::string address = scheduler.await("listening on ");
  const std::string server = "shardwire server --shards 2 --scheduler " + address;
  const Process survivor(server);
  Process victim(server);
  Process worker("env SHARDWIRE_SCHEDULER=" + address + " " + training(40));
  worker.await("saving step 5.");
  kill(victim.pid(), SIGKILL);
  victim.wait();
  Process replacement(server + " --transport tcp");  // The dead server used shared memory.
  worker.await("resumed at ");
  EXPECT_EQ(worker.await("digest "), unbroken_digest(40)) << worker.output();
  for (Process* node : {&worker, &replacement, &scheduler})
    EXPECT_EQ(node->wait(), 0) << node->output();
}

TEST_F(Training, AFullDiskOrAFileLimitGivesAnErrorAndNoSignal) {
  std::filesystem::create_directory(folder);
  const auto on_small_disk = [&](const std::string& command) {
    return fmt::format("unshare -rm sh -c 'mount -t tmpfs -o size=9m small {} && {}'", folder,
                       command);
  };
  EXPECT_TRUE(
      exits(on_small_disk(training(20) + "; shardwire inspect " + folder), 0, "No space left"));
  EXPECT_TRUE(exits(on_small_disk("SHARDWIRE_DATA_DIR=" + folder + " probe outgrow 64"), 1,
                    "No space left"));
  EXPECT_TRUE(exits("prlimit --fsize=500000 " + training(5), 1, "ulimit -f"));
}

TEST_F(Training, InspectDescribesEachGenerationAndNamesADamagedFile) {
  ASSERT_TRUE(exits(training(2), 0, "digest"));
  EXPECT_TRUE(exits("shardwire inspect " + folder, 0, "generation 2\n  files: 2, of"));
  EXPECT_TRUE(exits("shardwire inspect " + folder, 0, "blob: \"2\"\n  table \"items\": 3"));
  const std::string file = Checkpoint::open(folder).value().files().back().path;
  std::string bytes = read_file(file);
  bytes[100'000] ^= 1;
  write_file(file, bytes);
  EXPECT_TRUE(exits("shardwire inspect " + folder, 1, file + "\" is damaged"));
  EXPECT_TRUE(exits("shardwire inspect --quick " + folder, 0, "generation 2"));
  EXPECT_TRUE(exits("shardwire inspect --generation 1 " + folder, 0, "every page matches"));
  EXPECT_TRUE(exits("shardwire inspect " + scratch / "none", 1, "there is no checkpoint in"));
}

TEST_F(Training, NumPyReadsWhatIsExported) {
  ASSERT_TRUE(exits(training(2), 0, "digest"));
  const std::string command = "shardwire export " + folder;
  for (const char* name : {"out.npy", "out.safetensors"})
    ASSERT_TRUE(exits(command + " items " + scratch / name, 0, "wrote"));
  const std::string script = R"py(
import json, sys, numpy as np
keys, rows = np.load(sys.argv[1] + ".keys.npy"), np.load(sys.argv[1] + ".rows.npy")
data = open(sys.argv[1] + ".safetensors", "rb").read()
start = 8 + int.from_bytes(data[:8], "little")
header = json.loads(data[8:start])
for name, array in (("keys", keys), ("rows", rows)):
    first, end = header[name]["data_offsets"]
    assert data[start + first:start + end] == array.tobytes()
    assert tuple(header[name]["shape"]) == array.shape
assert (keys[1:] > keys[:-1]).all() and (keys.dtype, rows.dtype) == (np.uint64, np.float32)
print(rows.shape, "last", keys[-1], rows[-1, -1].view(np.uint32))
)py";
  Process reader(fmt::format("/usr/bin/python3 -c '{}' {}", script, scratch / "out"));
  const SavedTable table = Checkpoint::open(folder).value().table("items").value();
  Key key = 0;
  std::uint32_t bits = 0;
  std::istringstream(reader.await(fmt::format("({}, 64) last", table.count()))) >> key >> bits;
  std::vector<float> row(64);
  table.pull({&key, 1}, row).value();
  EXPECT_EQ(std::bit_cast<float>(bits), row.back());
  EXPECT_NE(bits, 0);

  EXPECT_TRUE(exits(command + " users x.npy", 1, "no table \"users\""));
  EXPECT_TRUE(exits(command + " items x.csv", 1, "must end in .safetensors or .npy"));
  EXPECT_TRUE(exits(command + " items " + scratch / "no/x.npy", 1, "No such file"));
}

}  // namespace
}  // namespace shardwire

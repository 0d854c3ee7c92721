#include "storage/memory/free_memory.hpp"

#include "tests/matchers.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

struct KernelFiles : testing::Test {
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    write_file(root / name, text);
  }

  Scratch root;
};

TEST_F(KernelFiles, GiveTheHostsMemoryAndThatOfEachLimitedAncestor) {
  write("proc/meminfo",
        "MemTotal: 100 kB\nHugePages_Total: 0\nMemAvailable: 20 kB\nSwapFree: 3 kB\n");
  write("proc/self/cgroup", "0::/pod/a:b/leaf\n");
  write("sys/fs/cgroup/pod/memory.max", "1000\n");
  write("sys/fs/cgroup/pod/memory.current", "900\n");
  write("sys/fs/cgroup/pod/memory.stat", "shmem 300\nactive_file 50\ninactive_file 25\n");
  write("sys/fs/cgroup/pod/a:b/memory.max", "max\n");
  write("sys/fs/cgroup/pod/a:b/leaf/memory.max", "500\n");
  write("sys/fs/cgroup/pod/a:b/leaf/memory.current", "600\n");
  using testing::FieldsAre;
  EXPECT_THAT(read_free_memory(root / ""),
              testing::ElementsAre(FieldsAre(102'400, 23 * 1024, false), FieldsAre(1000, 175, true),
                                   FieldsAre(500, 0, true)));
}

TEST_F(KernelFiles, GiveAContainersLimitUnderVersion1) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "700\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n");
  EXPECT_THAT(read_free_memory(root / ""),
              testing::ElementsAre(testing::FieldsAre(1000, 400, true)));
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_THAT(read_free_memory(root / ""), testing::IsEmpty());
}

}  // namespace
}  // namespace shardwire

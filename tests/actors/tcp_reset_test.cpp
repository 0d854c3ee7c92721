#include <sys/socket.h>

#include <filesystem>

#include "tests/actors/job.hpp"

namespace shardwire {
namespace {

/// Cuts every connection of this process, which loses whatever is on its way. Returns how many.
int cut_connections() {
  int cut = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    sockaddr_storage peer{};
    socklen_t length = sizeof peer;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &length) != 0 ||
        peer.ss_family != AF_INET)
      continue;
    cut += shutdown(fd, SHUT_RDWR) == 0 ? 1 : 0;
  }
  return cut;
}

TEST(RealSockets, TenThousandAddsSurviveResets) {
  Job job({.way = Way::tcp, .servers = 2});
  const Table table = job.table({.name = "t", .dim = 1});
  const Keys keys = first_keys(8);
  int cuts = 0;
  for (int i = 1; i <= 10'000; ++i) {
    (void)table.add(keys, Floats(keys.size(), 1));
    if (i % 200 == 100) cuts += cut_connections();
    if (i % 200 == 0) job.worker().barrier("all links are back").wait().value();
  }
  EXPECT_GT(cuts, 100);
  EXPECT_THAT(pull(table, keys), testing::Each(10'000));
}

}  // namespace
}  // namespace shardwire

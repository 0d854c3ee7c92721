#include "storage/checkpoint/journal.hpp"

#include <random>

#include "actors/testing/simulated_disk.hpp"
#include "proto/failure.hpp"
#include "tests/matchers.hpp"

namespace shardwire {
namespace {

/// Large enough that the file is rewritten several times.
Journal::Entries entries_of_write(int number) {
  if (number == 0) return {};
  return {{"number", std::to_string(number)},
          {fmt::format("only {}", number), std::string(300'000, static_cast<char>(number))}};
}

TEST(Journal, APowerCutAtAnyStepLeavesTheLastWriteOrTheOneBefore) {
  SimulatedDisk disk;
  std::mt19937_64 random(1);
  int written = 0;
  int cuts = 0;
  const auto cut_power = [&] {
    const Journal::Entries found =
        Journal(*disk.after_power_cut(std::ref(random)), "/state").entries();
    EXPECT_TRUE(found == entries_of_write(written) || found == entries_of_write(written + 1))
        << written;
    ++cuts;
    return found;
  };
  disk.fault = [&] {
    for (int i = 0; i < 3; ++i) cut_power();
    return 0;
  };
  Journal journal(disk, "/state");
  while (written < 12) {
    Journal::Entries changes = entries_of_write(written + 1);
    changes[fmt::format("only {}", written)] = "";
    journal.write(changes);
    EXPECT_TRUE(cut_power() == entries_of_write(++written));
  }
  EXPECT_GT(cuts, 100);
  EXPECT_LT(disk.list("/state").at("journal"), 2'000'000);
}

TEST(Journal, DamageIsRefusedUnlessItIsInTheLastWrite) {
  SimulatedDisk disk;
  std::size_t last_begins = 0;
  {
    Journal journal(disk, "/state");
    journal.write({{"a", "1"}});
    journal.write({{"a", "2"}});
    last_begins = disk.list("/state").at("journal");
    journal.write({{"a", "3"}});
  }
  const Bytes whole = disk.map("/state/journal");
  for (std::size_t at = 0; at < whole.size(); ++at) {
    const MutableBytes damaged = copy_of(whole.span());
    damaged.span()[at] ^= std::byte{4};
    disk.create("/state/journal")->append(damaged.span());
    const Status status =
        status_of_running([&] { EXPECT_EQ(Journal(disk, "/state").entries().at("a"), "2"); });
    EXPECT_TRUE(status.code() == Code::damaged || (status.ok() && at >= last_begins))
        << at << status;
  }
}

}  // namespace
}  // namespace shardwire

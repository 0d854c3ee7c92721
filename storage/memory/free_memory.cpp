#include "storage/memory/free_memory.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <optional>
#include <string>

namespace shardwire {
namespace {

/// What the two versions of cgroups call things.
struct CgroupNames {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* statistic_prefix;
};

constexpr CgroupNames cgroup_v1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_"};
constexpr CgroupNames cgroup_v2{"sys/fs/cgroup", "memory.max", "memory.current", ""};

// Version 1 gives a number near 2^63 for no limit.
constexpr std::uint64_t no_cgroup_limit = std::uint64_t{1} << 62U;

/// Nothing if the file is missing, or says "max".
std::optional<std::uint64_t> number_in(const std::filesystem::path& file) {
  std::uint64_t number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

/// Reads lines that start with a name and a number.
std::map<std::string, std::uint64_t> numbers_by_name(const std::filesystem::path& file) {
  std::map<std::string, std::uint64_t> numbers;
  std::ifstream in(file);
  for (std::string name; in >> name && in >> numbers[name];)
    in.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  return numbers;
}

void add_cgroup(const std::filesystem::path& folder, const CgroupNames& names,
                std::vector<FreeMemory>& all) {
  const std::uint64_t limit = number_in(folder / names.limit).value_or(no_cgroup_limit);
  if (limit >= no_cgroup_limit) return;
  auto statistics = numbers_by_name(folder / "memory.stat");
  const std::string prefix = names.statistic_prefix;
  const std::uint64_t cache = statistics[prefix + "active_file"] +
                              statistics[prefix + "inactive_file"] + statistics["slab_reclaimable"];
  const std::uint64_t usage = std::max(number_in(folder / names.usage).value_or(0), cache) - cache;
  all.push_back({limit, limit - std::min(limit, usage), true});
}

}  // namespace

std::vector<FreeMemory> read_free_memory(const std::filesystem::path& root) {
  std::vector<FreeMemory> all;
  if (auto host = numbers_by_name(root / "proc/meminfo"); host.contains("MemAvailable:"))
    all.push_back(
        {host["MemTotal:"] * 1024, (host["MemAvailable:"] + host["SwapFree:"]) * 1024, false});
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && controllers.find("memory") == std::string::npos) continue;
    const CgroupNames& names = controllers.empty() ? cgroup_v2 : cgroup_v1;
    // Every ancestor's limit applies. In a container, the mount itself may be the process's cgroup.
    std::filesystem::path folder = root / names.mount;
    add_cgroup(folder, names, all);
    for (const std::filesystem::path& part : std::filesystem::path(path).relative_path())
      add_cgroup(folder /= part, names, all);
  }
  return all;
}

}  // namespace shardwire

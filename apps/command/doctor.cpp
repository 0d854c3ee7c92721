#include <shardwire/shardwire.hpp>

#include <fmt/format.h>
#include <hwy/targets.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "commands.hpp"

namespace shardwire::command {
namespace {

namespace fs = std::filesystem;

void report(std::string_view topic, std::string_view finding, std::string_view advice = "") {
  fmt::print("  {:<16}{}\n", topic, finding);
  if (!advice.empty()) fmt::print("  {:<16}-> {}\n", "", advice);
}

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

/// Runs a whole job over `transport`, and checks that a row survives a put and a pull.
Status try_broker(const std::string& transport) try {
  Settings settings{.listen = "127.0.0.1:0",
                    .advertise = "",
                    .token = make_token(),
                    .transport = transport,
                    .servers = 1,
                    .workers = 1,
                    .shards = 1,
                    .rank = 0,
                    .timeout = std::chrono::seconds(15),
                    .log_level = "off",
                    .encrypt = false};
  const Node scheduler = start_scheduler(settings).value();
  settings.scheduler = scheduler.address();
  const Node server = start_server(settings).value();
  const Worker worker = join(settings).value();
  constexpr std::size_t dim = 4096;
  const Table table = worker.table({.name = "doctor", .dim = dim}).value();
  const std::array<Key, 1> key{7};
  const std::vector<float> sent(dim, 1);
  Slots back = worker.slots(1, dim).value();
  table.put(key, sent).wait().value();
  table.pull(key, back).wait().value();
  if (std::ranges::equal(back.values(), sent)) return {};
  return {Code::protocol_error, "a pulled row differs from the row that was put"};
} catch (const Error& error) {
  return error.status();
}

void report_devices() {
  std::error_code none;
  bool any = false;
  for (const auto& device : fs::directory_iterator("/sys/class/infiniband", none)) {
    if (fs::read_symlink(device.path() / "device/driver", none).filename() == "efa") {
      any = true;
      report(device.path().filename().string(), "AWS EFA", "EFA is not supported; use TCP");
      continue;
    }
    for (const auto& port : fs::directory_iterator(device.path() / "ports", none)) {
      any = true;
      const std::string state = first_line(port.path() / "state");  // Such as "4: ACTIVE".
      report(
          device.path().filename().string() + ":" + port.path().filename().string(),
          fmt::format("{}, {}, {}", state.substr(state.find(' ') + 1),
                      first_line(port.path() / "link_layer"), first_line(port.path() / "rate")),
          state.ends_with("ACTIVE") ? "" : "check its cable, its interface and the subnet manager");
    }
  }
  if (!any) report("none", "", "load the card's driver, or pass the device into this container");
}

void report_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return report("unknown", std::system_category().message(errno));
  for (const ifaddrs* it = first; it != nullptr; it = it->ifa_next) {
    std::array<char, NI_MAXHOST> host{};
    if (it->ifa_addr == nullptr || getnameinfo(it->ifa_addr, sizeof(sockaddr_in6), host.data(),
                                               host.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
      continue;
    }
    report(it->ifa_name,
           fmt::format("{}{}", host.data(), (it->ifa_flags & IFF_UP) != 0 ? "" : ", down"));
  }
  freeifaddrs(first);
}

/// Prints a soft resource limit in multiples of `unit`, with `advice` if that is below `ample`.
void report_limit(std::string_view topic, int resource, rlim_t unit, std::string_view unit_name,
                  rlim_t ample, std::string_view advice) {
  rlimit limit{};
  getrlimit(resource, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return report(topic, "unlimited");
  const rlim_t allowed = limit.rlim_cur / unit;
  report(topic, fmt::format("{}{}", allowed, unit_name), allowed < ample ? advice : "");
}

/// Whether this process may lock more than `ulimit -l`, as CAP_IPC_LOCK allows. The test mapping is
/// PROT_NONE, so it takes no memory.
bool may_exceed_locked_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return false;
  const std::size_t size = limit.rlim_cur + 1;
  void* range = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  if (range == MAP_FAILED) return false;
  munmap(range, size);
  return true;
}

void report_speed() {
  const auto targets = hwy::SupportedTargets() & HWY_TARGETS;
  report("instruction set", hwy::TargetName(targets & -targets));

  const std::string modes = first_line("/sys/kernel/mm/transparent_hugepage/enabled");
  const std::size_t mark = modes.find('[') + 1;  // As in "always [madvise] never".
  const std::string mode = mark == 0 ? "absent" : modes.substr(mark, modes.find(']') - mark);
  report("huge pages", mode,
         mode == "never" ? "large tables are faster with madvise in "
                           "/sys/kernel/mm/transparent_hugepage/enabled"
                         : "");
}

}  // namespace

int doctor() {
  const char* variable = std::getenv("SHARDWIRE_TRANSPORT");
  const std::string_view wanted = variable == nullptr ? "" : variable;
  const bool is_named = !wanted.empty() && wanted != "auto" && wanted != "custom";
  if (is_named) Settings().set("transport", wanted).value();

  bool can_run = true;
  fmt::print("Brokers\n");
  for (const std::string_view transport : {"tcp", "shm", "rdma"}) {
    const Status status = try_broker(std::string(transport));
    report(transport, status.ok() ? "works" : "does not work", status.message());
    if (transport == (is_named ? wanted : "tcp")) can_run = status.ok();
  }
  fmt::print("RDMA ports\n");
  report_devices();
  fmt::print("Interfaces\n");
  report_interfaces();
  fmt::print("Limits\n");
  if (may_exceed_locked_limit()) {
    report("locked memory", "unlimited, by CAP_IPC_LOCK");
  } else {
    report_limit("locked memory", RLIMIT_MEMLOCK, 1024, " KiB", 1U << 18U,
                 "a low limit allows fewer RDMA links and forces more copies; raise `ulimit -l`");
  }
  report_limit("open files", RLIMIT_NOFILE, 1, "", 4096,
               "each link uses one or two descriptors; raise `ulimit -n` for a large job");
  report_limit("file size", RLIMIT_FSIZE, 1024, " KiB", 1U << 20U,
               "this also limits shared memory; raise `ulimit -f`");
  fmt::print("Speed\n");
  report_speed();
  return can_run ? 0 : 1;
}

}  // namespace shardwire::command

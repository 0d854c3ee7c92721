#include "launched_scheduler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <system_error>

namespace shardwire::command {
namespace {

constexpr const char* child_name = "scheduler";

/// An explicitly chosen transport carries all of the job's frames, including the scheduler's.
std::string scheduler_address() {
  const char* variable = std::getenv("SHARDWIRE_TRANSPORT");
  const std::string transport = variable == nullptr ? "" : variable;
  return transport == "shm" || transport == "rdma" ? transport + "://localhost:0" : "127.0.0.1:0";
}

std::shared_ptr<std::filesystem::path> make_temporary_folder() {
  std::string name = "/dev/shm/shardwire-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(),
                            "cannot keep the scheduler's state in /dev/shm");
  return {new std::filesystem::path(name), [](const std::filesystem::path* folder) {
            std::error_code ignored;
            std::filesystem::remove_all(*folder, ignored);
            delete folder;
          }};
}

/// A report has lines of a list's name, a time and an entry. Returns one list, in order of time.
std::vector<std::string> read_list(const std::filesystem::path& folder, std::string_view wanted) {
  std::multimap<std::int64_t, std::string> by_time;
  std::ifstream report(folder / "report");
  std::string list;
  std::string entry;
  for (std::int64_t time = 0;
       std::getline(report >> list >> time >> std::ws, entry) && !report.eof();) {
    if (list == wanted) by_time.emplace(time, entry);
  }
  std::vector<std::string> entries;
  for (const auto& [time, text] : by_time) {
    // After a restart the scheduler may note a worker again. Only servers really come back.
    if (!text.starts_with("worker") || std::ranges::count(entries, text) == 0)
      entries.push_back(text);
  }
  return entries;
}

}  // namespace

// The scheduler logs only errors, because the launcher reports failed nodes itself.
LaunchedScheduler::LaunchedScheduler(ProcessGroup& group, int servers, int workers,
                                     bool may_restart)
    : group_(group), servers_(servers), workers_(workers), address_(scheduler_address()) {
  if (!may_restart) {
    node_ = start_scheduler(
                {.listen = address_, .servers = servers, .workers = workers, .log_level = "error"})
                .value();
    address_ = node_->address();
    metrics_address_ = node_->metrics_address();
    return;
  }
  folder_ = make_temporary_folder();
  spawn();
  while (read_list(*folder_, "address").empty() && group.is_running(child_name)) group.pump();
  const std::vector<std::string> addresses = read_list(*folder_, "address");
  if (addresses.empty()) throw std::runtime_error("the scheduler did not start");
  address_ = addresses.front();
  for (const std::string& metrics : read_list(*folder_, "metrics")) metrics_address_ = metrics;
}

void LaunchedScheduler::spawn() {
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"),
                                   "scheduler",
                                   "--listen=" + address_,
                                   fmt::format("--servers={}", servers_),
                                   fmt::format("--workers={}", workers_),
                                   "--log-level=error",
                                   "--state-dir=" + folder_->native(),
                                   "--report=" + (*folder_ / "report").native()};
  if (!metrics_address_.empty()) command.push_back("--metrics=" + metrics_address_);
  group_.spawn(child_name, command);
}

detail::Attendance LaunchedScheduler::attendance() const {
  if (node_) return detail::Attendance(*node_);
  detail::Attendance all;
  all.joined = read_list(*folder_, "joined");
  all.departed = read_list(*folder_, "departed");
  all.died = read_list(*folder_, "died");
  all.has_replicas = !read_list(*folder_, "replicas").empty();
  return all;
}

std::optional<ProcessGroup::Exit> LaunchedScheduler::take_death() {
  const auto found = std::ranges::find(group_.exits(), child_name, &ProcessGroup::Exit::name);
  if (found == group_.exits().end()) return std::nullopt;
  auto death = found->code == 0 ? std::nullopt : std::optional(*found);
  group_.forget_exit(child_name);
  return death;
}

// A job that has failed is no failure of the scheduler's, if that has seen it to its end.
int serve_for_launcher(const std::filesystem::path& report) {
  const auto append = [report](std::string_view list, std::int64_t time, const std::string& entry) {
    std::ofstream(report, std::ios::app) << fmt::format("{} {} {}\n", list, time, entry);
  };
  const Node node = start_scheduler({}).value();
  detail::Attendance::observe(node, append);
  if (detail::Attendance(node).has_replicas) append("replicas", 0, "yes");
  if (!node.metrics_address().empty()) append("metrics", 0, node.metrics_address());
  append("address", 0, node.address());
  const Status outcome = node.wait();
  const auto count_workers = [&](std::string_view list) {
    return std::ranges::count_if(
        read_list(report.parent_path(), list),
        [](const std::string& name) { return name.starts_with("worker"); });
  };
  if (count_workers("departed") < count_workers("joined")) outcome.value();
  return 0;
}

}  // namespace shardwire::command

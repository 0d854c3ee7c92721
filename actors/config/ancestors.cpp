#include "actors/config/ancestors.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <vector>

#include "storage/memory/descriptor.hpp"

namespace shardwire {
namespace {

constexpr const char* joined_alone_mark = "joined-shardwire-alone";

/// Empty if the file cannot be read.
std::vector<std::string> read_proc(pid_t process, const char* name, char separator = '\n') {
  std::ifstream file(fmt::format("/proc/{}/{}", process, name));
  std::vector<std::string> entries;
  for (std::string entry; std::getline(file, entry, separator);) entries.push_back(entry);
  return entries;
}

/// Returns 0 if the process has no parent or has exited.
pid_t parent_of(pid_t process) {
  constexpr std::string_view label = "PPid:";
  for (const std::string& line : read_proc(process, "status")) {
    if (line.starts_with(label)) return std::stoi(line.substr(label.size()));
  }
  return 0;
}

/// The file names of the arguments that are not flags. For an interpreter, the script comes first.
std::vector<std::string> operands_of(pid_t process) {
  const std::vector<std::string> command = read_proc(process, "cmdline", '\0');
  std::vector<std::string> operands;
  for (std::size_t i = 1; i < command.size(); ++i) {
    if (!command[i].starts_with('-'))
      operands.push_back(std::filesystem::path(command[i]).filename());
  }
  return operands;
}

}  // namespace

std::optional<pid_t> find_ancestor(std::string_view program) {
  for (pid_t process = getppid(); process > 0; process = parent_of(process)) {
    const std::vector<std::string> name = read_proc(process, "comm");
    if (!name.empty() && name.front() == program) return process;
  }
  return std::nullopt;
}

// The mark is an empty mapping whose name shows in /proc/PID/maps. An environment variable would
// not work, because Python passes its children the copy of the environment that it made at startup.
void note_joining_alone() {
  static std::once_flag once;
  std::call_once(once, [] {
    const Descriptor file(memfd_create(joined_alone_mark, MFD_CLOEXEC));
    if (file) std::ignore = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file.get(), 0);
  });
}

bool parent_joined_alone() {
  const std::vector<std::string> own = operands_of(getpid());
  if (own.empty() || std::ranges::count(operands_of(getppid()), own.front()) == 0) return false;
  return std::ranges::any_of(read_proc(getppid(), "maps"), [](const std::string& mapping) {
    return mapping.find(joined_alone_mark) != std::string::npos;
  });
}

}  // namespace shardwire

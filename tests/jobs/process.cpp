#include "tests/jobs/process.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>

namespace shardwire {

namespace fs = std::filesystem;

Process::Process(const std::string& command) {
  const std::string programs = fs::read_symlink("/proc/self/exe").parent_path();
  const std::string script = "PATH=\"$0:$PATH\"; exec " + command;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("no pipe");
  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("no process");
  if (pid_ == 0) {
    setsid();
    std::signal(SIGINT, SIG_DFL);  // A shell ignores it for commands in the background.
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    execl("/bin/sh", "sh", "-c", script.c_str(), programs.c_str(), nullptr);
    _exit(127);
  }
  close(ends[1]);
  pipe_ = ends[0];
}

Process::~Process() {
  kill(pid_, SIGKILL);
  for (const pid_t member : members()) kill(member, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(pipe_);
}

bool Process::read_more() {
  std::array<char, 4096> bytes{};
  const ssize_t size = read(pipe_, bytes.data(), bytes.size());
  if (size > 0) output_.append(bytes.data(), size);
  return size > 0;
}

std::string Process::await(const std::string& text) {
  do {
    const std::size_t start = output_.find(text);
    const std::size_t end = output_.find('\n', start);
    if (end != std::string::npos) return output_.substr(start, end - start).substr(text.size());
  } while (read_more());
  throw std::runtime_error("no \"" + text + "\" in:\n" + output_);
}

int Process::wait() {
  while (read_more()) {
  }
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WEXITED | WNOWAIT);  // Keeps the pid valid until the destructor.
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

void Process::freeze() const {
  kill(pid_, SIGSTOP);
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

void Process::thaw() const { kill(pid_, SIGCONT); }

std::vector<pid_t> Process::members(const std::string& text) const {
  std::vector<pid_t> found;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (std::isdigit(name[0]) == 0 || getsid(std::stoi(name)) != pid_) continue;
    std::string command;  // Empty for a process that has ended.
    std::getline(std::ifstream(entry.path() / "cmdline"), command);
    std::ranges::replace(command, '\0', ' ');
    if (!command.empty() && command.find(text) != std::string::npos)
      found.push_back(std::stoi(name));
  }
  return found;
}

testing::AssertionResult exits(const std::string& command, int status, const std::string& text) {
  Process process(command);
  const int actual = process.wait();
  return testing::AssertionResult(actual == status &&
                                  process.output().find(text) != std::string::npos)
         << "status " << actual << ", output:\n"
         << process.output();
}

}  // namespace shardwire

#include "process_group.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <set>
#include <system_error>

namespace shardwire::command {
namespace {

int checked(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

std::array<int, 2> open_pipe() {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
  return ends;
}

void signal_with_group(pid_t child, int number) {
  if (kill(-child, number) != 0) kill(child, number);
}

/// The guard process. Reads each child's pid when it starts, and the negated pid when it exits.
/// When the pipe closes, kills the remaining children and then its own process group.
[[noreturn]] void guard(int guard_pipe) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setpgid(0, 0);
  std::set<pid_t> children;
  for (pid_t signed_pid = 0; read(guard_pipe, &signed_pid, sizeof signed_pid) > 0;) {
    if (children.erase(-signed_pid) == 0) children.insert(signed_pid);
  }
  for (const pid_t child : children) signal_with_group(child, SIGKILL);
  kill(-getpid(), SIGKILL);
  _exit(0);
}

}  // namespace

ProcessGroup::ProcessGroup() {
  sigset_t taken;
  sigemptyset(&taken);
  for (const int number : {SIGINT, SIGTERM, SIGTSTP, SIGCHLD}) sigaddset(&taken, number);
  struct sigaction on_hangup{};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&taken, SIGHUP);  // nohup ignores SIGHUP.
  sigprocmask(SIG_BLOCK, &taken, nullptr);
  std::signal(SIGCHLD, SIG_DFL);  // Ignoring SIGCHLD would discard children's exit statuses.
  signals_ = checked(signalfd(-1, &taken, SFD_CLOEXEC), "signalfd");

  const auto [guards_end, our_end] = open_pipe();
  guard_ = checked(fork(), "fork");
  if (guard_ == 0) {
    close(our_end);
    guard(guards_end);
  }
  guard_pipe_ = {guards_end, our_end};  // Holding the read end too prevents SIGPIPE.
  setpgid(guard_, guard_);              // The guard calls this too, since either may run first.
}

ProcessGroup::~ProcessGroup() {
  signal_all(SIGKILL);
  reap(0);
  waitpid(guard_, nullptr, 0);
  relay_.close_pipes();
  if (!final_message_.empty()) relay_.queue_message(final_message_);
  // Flush the remaining output. After an interrupting signal, give up if the reader has stalled.
  while (relay_.has_backlog()) {
    const auto start = std::chrono::steady_clock::now();
    if (relay_.pump(signals_)) note_signal();
    if (interruption_ && std::chrono::steady_clock::now() - start >= Relay::poll_timeout) break;
  }
  for (const int end : guard_pipe_) close(end);
  close(signals_);
}

void ProcessGroup::spawn(const std::string& name, std::vector<std::string> command) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  std::vector<int> childs_ends;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    const auto [ours, childs] = open_pipe();
    relay_.add(ours, stream, "[" + name + "] ");
    posix_spawn_file_actions_adddup2(&files, childs_ends.emplace_back(childs), stream);
  }

  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setpgroup(&attributes, guard_);
  posix_spawnattr_setsigmask(&attributes, &none);

  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  for (const int end : childs_ends) close(end);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(),
                            fmt::format("cannot run {:?}", command[0]));
  }
  running_[child] = name;
  tell_guard(child);
}

void ProcessGroup::pump() {
  if (relay_.pump(signals_)) note_signal();
}

void ProcessGroup::tell_guard(pid_t signed_pid) const {
  [[maybe_unused]] const ssize_t cannot_fail =
      write(guard_pipe_[1], &signed_pid, sizeof signed_pid);
}

void ProcessGroup::note_signal() {
  signalfd_siginfo info{};
  if (read(signals_, &info, sizeof info) <= 0) return;
  if (info.ssi_signo == SIGCHLD) {
    reap(WNOHANG);
  } else if (info.ssi_signo == SIGTSTP) {
    // Ctrl-Z. Stop the children too, because the job would fail if only the scheduler stopped.
    signal_all(SIGTSTP);
    raise(SIGSTOP);
    signal_all(SIGCONT);
  } else if (!interruption_) {
    interruption_ = info.ssi_signo;
  }
}

void ProcessGroup::reap(int options) {
  std::erase_if(running_, [&](const auto& child) {
    int status = 0;
    if (waitpid(child.first, &status, options) != child.first) return false;
    tell_guard(-child.first);
    if (WIFEXITED(status)) {
      const int code = WEXITSTATUS(status);
      exits_.push_back({child.second, code, fmt::format("exited with status {}", code)});
    } else {
      const int number = WTERMSIG(status);
      exits_.push_back({child.second, 128 + number,
                        fmt::format("ended on signal {} ({})", number, strsignal(number))});
    }
    return true;
  });
}

void ProcessGroup::kill_child(const std::string& name) const {
  for (const auto& [child, its_name] : running_) {
    if (its_name == name) signal_with_group(child, SIGKILL);
  }
}

void ProcessGroup::signal_all(int number) const {
  kill(-guard_, number);
  for (const auto& [child, name] : running_) {
    if (getpgid(child) != guard_) signal_with_group(child, number);
  }
}

}  // namespace shardwire::command

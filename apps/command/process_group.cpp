#include "process_group.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

namespace shardwire::command {
namespace {

constexpr int pump_milliseconds = 50;
// A pipe holds this much. A longer line is passed on in pieces.
constexpr std::size_t max_line_bytes = 65'536;

int checked(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

std::array<int, 2> open_pipe() {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
  return ends;
}

[[noreturn]] void guard(int lifeline) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setpgid(0, 0);
  for (char byte = 0; read(lifeline, &byte, 1) < 0 && errno == EINTR;) {
  }
  kill(-getpid(), SIGKILL);
  _exit(0);
}

}  // namespace

ProcessGroup::ProcessGroup() {
  sigset_t taken;
  sigemptyset(&taken);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&taken, number);
  sigprocmask(SIG_BLOCK, &taken, nullptr);
  std::signal(SIGCHLD, SIG_DFL);  // If it was ignored, children would leave no exit status.
  signals_ = checked(signalfd(-1, &taken, SFD_CLOEXEC), "signalfd");

  const auto [guards_end, our_end] = open_pipe();
  guard_ = checked(fork(), "fork");
  close(guard_ == 0 ? our_end : guards_end);
  if (guard_ == 0) guard(guards_end);
  setpgid(guard_, guard_);  // The guard does so too. Whoever is first makes the group.
  lifeline_ = our_end;
}

ProcessGroup::~ProcessGroup() {
  signal_all(SIGKILL);
  reap(0);
  waitpid(guard_, nullptr, 0);
  for (Output& output : outputs_) {
    // A process that left the group may still hold the pipe, so this cannot wait for its end.
    if (pass_on(output) && pass_on(output)) close(output.from);
  }
  close(lifeline_);
  close(signals_);
}

void ProcessGroup::spawn(const std::string& name, std::vector<std::string> command) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  std::vector<int> childs_ends;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    const auto [ours, childs] = open_pipe();
    fcntl(ours, F_SETFL, O_NONBLOCK);
    outputs_.push_back({ours, stream, "[" + name + "] "});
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
  std::ranges::transform(command, arguments.begin(), [](std::string& it) { return it.data(); });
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
}

void ProcessGroup::pump() {
  std::vector<pollfd> watched{{signals_, POLLIN, 0}};
  for (const Output& output : outputs_) watched.push_back({output.from, POLLIN, 0});
  if (poll(watched.data(), watched.size(), pump_milliseconds) <= 0) return;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (watched[i + 1].revents != 0 && !pass_on(outputs_[i])) outputs_[i].from = -1;
  }
  std::erase_if(outputs_, [](const Output& output) { return output.from < 0; });
  if (watched[0].revents != 0) note_signal();
}

/// Closes the pipe and returns false once nothing more comes from it.
bool ProcessGroup::pass_on(Output& output) {
  std::array<char, max_line_bytes> bytes;
  const ssize_t got = read(output.from, bytes.data(), bytes.size());
  const bool open = got > 0;
  std::string& text = output.unfinished;
  if (open) text.append(bytes.data(), got);

  std::string lines;
  std::size_t start = 0;
  // A carriage return ends a line too, so that progress bars keep moving.
  for (std::size_t end = 0; (end = text.find_first_of("\r\n", start)) != std::string::npos;) {
    if (text.compare(end, 2, "\r\n") == 0) ++end;
    lines += output.prefix + text.substr(start, end + 1 - start);
    start = end + 1;
  }
  text.erase(0, start);
  if (!text.empty() && (!open || text.size() >= max_line_bytes)) {
    lines += output.prefix + text + '\n';
    text.clear();
  }
  std::FILE* stream = output.to == STDOUT_FILENO ? stdout : stderr;
  std::fwrite(lines.data(), 1, lines.size(), stream);
  std::fflush(stream);
  if (!open) close(output.from);
  return open;
}

void ProcessGroup::note_signal() {
  signalfd_siginfo info{};
  checked(static_cast<int>(read(signals_, &info, sizeof info)), "signalfd");
  if (info.ssi_signo == SIGCHLD) {
    reap(WNOHANG);
  } else if (!interruption_) {
    interruption_ = info.ssi_signo;
  }
}

void ProcessGroup::reap(int options) {
  std::erase_if(running_, [&](const auto& child) {
    int status = 0;
    if (waitpid(child.first, &status, options) != child.first) return false;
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

void ProcessGroup::signal_all(int number) const {
  kill(-guard_, number);
  for (const auto& [child, name] : running_) {
    if (getpgid(child) != guard_) kill(child, number);
  }
}

bool ProcessGroup::is_running(const std::string& name) const {
  return std::ranges::any_of(running_, [&](const auto& child) { return child.second == name; });
}

}  // namespace shardwire::command

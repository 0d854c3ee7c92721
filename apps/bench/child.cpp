#include "child.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <system_error>

namespace shardwire::bench {

void require(bool ok, const char* what) {
  if (!ok) throw std::system_error(errno, std::generic_category(), what);
}

Child::Child(const std::function<void(const Announce&)>& serve) {
  std::array<int, 2> ends{};
  require(pipe(ends.data()) == 0, "pipe");
  pid_ = fork();
  require(pid_ >= 0, "fork");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      serve([&](const std::string& text) {
        require(write(ends[1], text.data(), text.size()) > 0, "write");
      });
    } catch (const std::exception& error) {
      fmt::print(stderr, "the benchmark's server failed: {}\n", error.what());
    }
    _exit(0);
  }
  close(ends[1]);
  std::array<char, 256> text{};
  const ssize_t size = read(ends[0], text.data(), text.size());
  close(ends[0]);
  if (size <= 0) throw std::runtime_error("the benchmark's server did not start");
  announcement_.assign(text.data(), size);
}

Child::~Child() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::size_t resident_bytes(pid_t process) {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::size_t of_files = 0;
  std::ifstream(fmt::format("/proc/{}/statm", process)) >> mapped >> resident >> of_files;
  return (resident - of_files) * sysconf(_SC_PAGESIZE);
}

}  // namespace shardwire::bench

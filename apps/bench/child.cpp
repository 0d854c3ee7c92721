#include "child.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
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

void MessageSocket::send_text(const std::string& text) const {
  require(send(socket_, text.data(), text.size(), MSG_NOSIGNAL) > 0, "send");
}

std::string MessageSocket::receive_text() const {
  std::array<char, 256> text{};
  const ssize_t size = recv(socket_, text.data(), text.size(), 0);
  if (size <= 0) throw std::runtime_error("a benchmark process exited unexpectedly");
  return {text.begin(), text.begin() + size};
}

Child::Child(const std::function<void(const MessageSocket& parent)>& serve) : MessageSocket(-1) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "socketpair");
  pid_ = fork();
  require(pid_ >= 0, "fork");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      serve(MessageSocket(ends[1]));
    } catch (const std::exception& error) {
      fmt::print(stderr, "a process of the benchmark failed: {}\n", error.what());
    }
    _exit(0);
  }
  close(ends[1]);
  socket_ = ends[0];
  try {
    first_message_ = receive_text();
  } catch (const std::runtime_error&) {
    stop();
    throw;
  }
}

Child::~Child() { stop(); }

void Child::stop() const {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(socket_);
}

int bind_to_loopback(int socket) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  require(bind(socket, name, length) == 0 && getsockname(socket, name, &length) == 0, "bind");
  return ntohs(address.sin_port);
}

std::size_t resident_bytes(pid_t process) {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::size_t shared = 0;
  std::ifstream(fmt::format("/proc/{}/statm", process)) >> mapped >> resident >> shared;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

}  // namespace shardwire::bench

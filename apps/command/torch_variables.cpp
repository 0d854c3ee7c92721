#include "torch_variables.hpp"

#include <netinet/in.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <system_error>

namespace shardwire::command {

// The socket is bound but never listens, so the kernel does not assign its port to anyone else.
// PyTorch can still listen on the port, because it binds it explicitly with SO_REUSEADDR.
TorchVariables::TorchVariables() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int on = 1;
  sockaddr_in bound{AF_INET, 0, {htonl(INADDR_ANY)}, {}};
  auto* name = reinterpret_cast<sockaddr*>(&bound);
  socklen_t length = sizeof bound;
  if (socket_ < 0 || setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(socket_, name, length) != 0 || getsockname(socket_, name, &length) != 0) {
    const int error = errno;
    close(socket_);
    throw std::system_error(error, std::generic_category(), "cannot find a port for MASTER_PORT");
  }
  port_ = ntohs(bound.sin_port);
}

TorchVariables::~TorchVariables() { close(socket_); }

void TorchVariables::set_for_worker(int rank, int workers) const {
  const auto set = [](const char* variable, int number) {
    setenv(variable, std::to_string(number).c_str(), 1);
  };
  for (const char* variable : {"RANK", "LOCAL_RANK", "ROLE_RANK"}) set(variable, rank);
  for (const char* variable : {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"})
    set(variable, workers);
  set("GROUP_RANK", 0);
  set("GROUP_WORLD_SIZE", 1);
  set("MASTER_PORT", port_);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  // Values inherited from an outer launcher would contradict the variables above.
  unsetenv("NODE_RANK");
  unsetenv("TORCHELASTIC_USE_AGENT_STORE");
}

}  // namespace shardwire::command

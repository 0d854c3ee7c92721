#pragma once

#include <sys/socket.h>

#include <filesystem>
#include <string>

namespace shardwire {

/// Shuts down every TCP and shared-memory link of this process, losing the data in flight. Returns
/// the number of sockets shut down.
inline int cut_connections() {
  int cut = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    sockaddr_storage peer{};
    socklen_t length = sizeof peer;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &length) != 0) continue;
    int type = 0;
    length = sizeof type;
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length);
    if (peer.ss_family == AF_INET || type == SOCK_SEQPACKET)
      cut += shutdown(fd, SHUT_RDWR) == 0 ? 1 : 0;
  }
  return cut;
}

}  // namespace shardwire

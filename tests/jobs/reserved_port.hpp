#pragma once

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <unistd.h>

#include <string>

namespace shardwire {

/// Reserves a loopback port without listening on it. Only an explicit bind to that port can get it.
class ReservedPort {
 public:
  ReservedPort() {
    const int on = 1;
    sockaddr_in bound{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* name = reinterpret_cast<sockaddr*>(&bound);
    socklen_t length = sizeof bound;
    EXPECT_EQ(setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    EXPECT_EQ(bind(socket_, name, length), 0);
    EXPECT_EQ(getsockname(socket_, name, &length), 0);
    number_ = std::to_string(ntohs(bound.sin_port));
  }
  ReservedPort(const ReservedPort&) = delete;
  ReservedPort& operator=(const ReservedPort&) = delete;
  ~ReservedPort() { close(socket_); }

  const std::string& number() const { return number_; }
  std::string address() const { return "127.0.0.1:" + number_; }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string number_;
};

}  // namespace shardwire

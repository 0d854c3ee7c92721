#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

namespace shardwire::bench {

/// Carries short messages between a parent and its child. Calls throw if the peer has exited.
class MessageSocket {
 public:
  explicit MessageSocket(int socket) : socket_(socket) {}

  void send_text(const std::string& text) const;
  std::string receive_text() const;

 protected:
  int socket_;
};

/// A forked server process, killed when this object is destroyed or this process exits. Create it
/// before starting any thread.
class Child : public MessageSocket {
 public:
  /// Runs `serve` in the child, and waits for its first message, such as its address.
  explicit Child(const std::function<void(const MessageSocket& parent)>& serve);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  const std::string& first_message() const { return first_message_; }

 private:
  void stop() const;

  pid_t pid_;
  std::string first_message_;
};

/// Throws std::system_error, with `errno`, unless `ok`.
void require(bool ok, const char* what);

/// Binds `socket` to a free loopback port, and returns that port.
int bind_to_loopback(int socket);

/// A process's resident memory, without shared and file-backed pages.
std::size_t resident_bytes(pid_t process);

}  // namespace shardwire::bench

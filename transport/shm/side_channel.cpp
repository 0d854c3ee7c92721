#include "transport/shm/side_channel.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

/// Makes a socket, and binds or connects it to the address's name.
Result<Descriptor> open_socket(const Address& address,
                               int (*attach)(int, const sockaddr*, socklen_t)) {
  const std::string name = fmt::format("shardwire/{}:{}", address.host, address.port);
  sockaddr_un name_address{AF_UNIX, {}};
  if (name.size() >= sizeof name_address.sun_path) {
    return Status(Code::invalid_argument, "the name is too long");
  }
  name.copy(&name_address.sun_path[1], name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket && attach(socket.get(), reinterpret_cast<sockaddr*>(&name_address), length) == 0) {
    return socket;
  }
  if (errno == ECONNREFUSED) return Status(Code::not_found, "it is not on this host");
  if (errno == EAGAIN) return Status(Code::unreachable, "its queue of pending connections is full");
  return Status(Code::system_error, std::system_category().message(errno));
}

/// A message with room for one descriptor.
struct Envelope {
  explicit Envelope(std::uint64_t& segment) : body{&segment, sizeof segment} {
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec body;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

}  // namespace

Result<Descriptor> SideChannel::listen(const Address& address) {
  auto socket = open_socket(address, ::bind);
  if (socket.ok() && ::listen(socket.value().get(), SOMAXCONN) != 0)
    return system_failure("listen");
  return socket;
}

Result<Descriptor> SideChannel::connect(const Address& address) {
  return open_socket(address, ::connect);
}

// Closing is not enough: the peer would notice nothing while a forked child holds the socket.
SideChannel::~SideChannel() { shutdown(socket_.get(), SHUT_RDWR); }

Status SideChannel::send(std::uint64_t segment, const Descriptor& file) const {
  Envelope envelope(segment);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int number = file.get();
  std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  if (sendmsg(socket_.get(), &envelope.message, MSG_NOSIGNAL) >= 0) return {};
  if (errno == EPIPE || errno == ECONNRESET) return {Code::unreachable, "it closed the connection"};
  return system_failure("cannot pass shared memory");
}

// A failure is ignored: either the peer is gone, or it has unread messages that will wake it.
void SideChannel::forget(std::uint64_t segment) const {
  ::send(socket_.get(), &segment, sizeof segment, MSG_NOSIGNAL);
}

Result<std::optional<SideChannel::Message>> SideChannel::receive() const {
  Message message;
  Envelope envelope(message.segment);
  const ssize_t size = recvmsg(socket_.get(), &envelope.message, MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return {std::nullopt};
  // The peer closed with wake-ups unread. The messages that it sent before can still be read.
  if (size < 0 && errno == ECONNRESET) return receive();
  if (size <= 0) return Status(Code::unreachable, "it closed the connection");
  if (message.segment == out_of_memory_id)
    return Status(Code::out_of_memory, "it has too little memory left to map shared memory");
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.message);
  if (rights != nullptr && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
    message.file = Descriptor(number);
  } else if ((envelope.message.msg_flags & MSG_CTRUNC) != 0) {
    return system_failure("cannot receive shared memory", EMFILE);
  }
  return {std::move(message)};
}

}  // namespace shardwire

#pragma once

#include <shardwire/broker/address.hpp>
#include <shardwire/broker/asio_loop.hpp>

#include <optional>

#include "storage/memory/descriptor.hpp"
#include "transport/watch.hpp"

namespace shardwire {

/// The non-blocking Unix socket that accompanies a link's rings. It passes segment descriptors,
/// wakes a sleeping peer, and closes when the peer exits. Its names are in the abstract namespace,
/// so they are local to one network namespace and vanish with their listener.
class SideChannel {
 public:
  struct Message {
    std::uint64_t segment = 0;
    Descriptor file;  ///< If empty, the receiver forgets the segment. Segment 0 is a wake-up.
  };

  static Result<Descriptor> listen(const Address& address);
  static Result<Descriptor> connect(const Address& address);

  SideChannel(AsioLoop& loop, Descriptor socket)
      : socket_(std::move(socket)), watch_(loop, socket_.get()) {}
  SideChannel(const SideChannel&) = delete;
  SideChannel& operator=(const SideChannel&) = delete;
  ~SideChannel();

  void when_readable(Task task) { watch_.when_readable(std::move(task)); }

  Status send(std::uint64_t segment, const Descriptor& file) const;
  void forget(std::uint64_t segment) const;
  void wake_peer() const { forget(0); }
  /// Tells the peer why the link is about to close. A frame cannot, as the rings may be unmapped.
  void report_lack_of_memory() const { forget(out_of_memory_id); }

  /// Returns nullopt if no message is waiting, `unreachable` if the peer has closed the socket, and
  /// `out_of_memory` if the peer has called `report_lack_of_memory`.
  Result<std::optional<Message>> receive() const;

 private:
  static constexpr std::uint64_t out_of_memory_id = -1;

  Descriptor socket_;
  Watch watch_;
};

}  // namespace shardwire

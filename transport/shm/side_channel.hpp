#pragma once

#include <shardwire/broker/address.hpp>
#include <shardwire/broker/asio_loop.hpp>

#include <optional>

#include "storage/memory/descriptor.hpp"
#include "transport/watch.hpp"

namespace shardwire {

/// The Unix socket beside a link's rings, for what memory cannot do: to pass segments, to wake a
/// peer that sleeps, and to end when the peer does. It never blocks. Its names are abstract, so
/// they belong to one network namespace, and end with their listener.
class SideChannel {
 public:
  struct Message {
    std::uint64_t segment = 0;
    Descriptor file;  ///< With none, the segment is to be forgotten. Segment 0 only wakes.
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
  /// Tells the peer why the link is about to close. Without the rings, no frame can.
  void report_lack_of_memory() const { forget(out_of_memory_id); }

  /// Nothing if no message waits, `unreachable` at the end, and `out_of_memory` if the peer is.
  Result<std::optional<Message>> receive() const;

 private:
  static constexpr std::uint64_t out_of_memory_id = -1;

  Descriptor socket_;
  Watch watch_;
};

}  // namespace shardwire

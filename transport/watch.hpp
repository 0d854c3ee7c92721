#pragma once

#include <shardwire/broker/asio_loop.hpp>

namespace shardwire {

/// Reports when a descriptor is readable. Destroy the watch before closing the descriptor.
class Watch {
 public:
  /// Makes the descriptor non-blocking. Throws std::exception.
  Watch(AsioLoop& loop, int descriptor);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// Runs `task` once when the descriptor is readable, unless the watch is destroyed first.
  void when_readable(Task task);

 private:
  struct Waiter;

  std::shared_ptr<Waiter> waiter_;
};

}  // namespace shardwire

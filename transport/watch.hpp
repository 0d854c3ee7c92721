#pragma once

#include <shardwire/broker/asio_loop.hpp>

namespace shardwire {

/// Tells when a descriptor can be read. It must go before the descriptor is closed.
class Watch {
 public:
  /// Makes the descriptor non-blocking. Throws std::exception.
  Watch(AsioLoop& loop, int descriptor);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// Runs `task` once, unless the watch is gone by then.
  void when_readable(Task task);

 private:
  struct Waiter;

  std::shared_ptr<Waiter> waiter_;
};

}  // namespace shardwire

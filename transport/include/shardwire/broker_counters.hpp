#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace shardwire {

/// What one broker of one node has done so far, sending and receiving together.
struct BrokerCounters {
  std::uint64_t frames = 0;
  /// Of keys and rows that went through the links' own buffers, or the kernel's.
  std::uint64_t copied_bytes = 0;
  std::uint64_t work_requests = 0;  ///< Posted to RDMA send queues.
  std::uint64_t registrations = 0;  ///< Of memory with an RDMA device.
};

/// By the broker's name: "tcp", "shm" or "rdma".
using CountersByBroker = std::map<std::string, BrokerCounters>;

}  // namespace shardwire

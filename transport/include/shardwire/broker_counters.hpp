#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace shardwire {

/// Running totals of one broker on one node, for sending and receiving combined.
struct BrokerCounters {
  std::uint64_t frames = 0;
  /// Bytes of keys and rows that were copied through the links' own buffers or the kernel's.
  std::uint64_t copied_bytes = 0;
  std::uint64_t work_requests = 0;  ///< Posted to RDMA send queues.
  std::uint64_t registrations = 0;  ///< Memory registrations with an RDMA device.
};

/// Keyed by broker name: "tcp", "shm" or "rdma".
using CountersByBroker = std::map<std::string, BrokerCounters>;

}  // namespace shardwire

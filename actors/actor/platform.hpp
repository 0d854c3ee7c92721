#pragma once

#include <shardwire/broker/loop.hpp>
#include <shardwire/extensions.hpp>

#include "storage/checkpoint/disk.hpp"
#include "storage/memory/memory_limit.hpp"

namespace shardwire {

/// Runs blocking tasks in order, off the loop. Its destructor awaits the running task only.
class Pool {
 public:
  virtual ~Pool() = default;
  virtual void run(Task task) = 0;
};

/// What nodes run on: loops, threads and files, real or simulated, and the user's extensions.
struct Platform {
  std::function<std::unique_ptr<Loop>()> make_loop;
  std::function<std::unique_ptr<Pool>(Loop&)> make_pool;
  std::shared_ptr<Disk> disk;
  Extensions extensions{};
  MemoryLimit::Measure measure_memory = nullptr;  ///< Null where memory never runs out.
};

}  // namespace shardwire

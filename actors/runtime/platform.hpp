#pragma once

#include <shardwire/broker/loop.hpp>
#include <shardwire/extensions.hpp>
#include <shardwire/settings.hpp>

#include "storage/disk.hpp"

namespace shardwire {

/// Runs work that blocks, in the order given and away from its loop. Destroying it waits for the
/// task that is running, and drops the rest.
class Pool {
 public:
  virtual ~Pool() = default;
  virtual void run(Task task) = 0;
};

/// Has one thread, from its first task on.
std::unique_ptr<Pool> make_thread_pool(Loop& loop);
/// Runs each task on the loop after all, but after a random delay.
std::unique_ptr<Pool> make_simulated_pool(Loop& loop);

/// What nodes run on: real loops, sockets and files, or a simulation, and what the user has added.
struct Platform {
  std::function<std::unique_ptr<Loop>()> make_loop;
  std::function<std::unique_ptr<Pool>(Loop&)> make_pool = make_thread_pool;
  std::shared_ptr<Disk> disk = real_disk();
  Extensions extensions{};
};

/// Loops with a thread each, and the brokers "tcp", "shm", "rdma" and "local". Throws `Error`.
Platform real_platform(const Settings& settings = {}, const Extensions& extensions = {});

}  // namespace shardwire

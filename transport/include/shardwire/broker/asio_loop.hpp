#pragma once

#include <shardwire/broker/loop.hpp>

#include <condition_variable>
#include <random>
#include <thread>

namespace boost::asio {
class io_context;
}

namespace shardwire {

/// A source of work that has no descriptor to wait on, such as a ring in shared memory.
class Poller {
 public:
  virtual ~Poller() = default;
  /// Handles the work that is ready. Returns whether there was any.
  virtual bool poll() = 0;
  /// Called before the loop sleeps. Arranges for new work to wake the loop and returns true, or
  /// returns false if work is already waiting.
  virtual bool arm() = 0;
};

/// The event loop for real time and real sockets.
///
/// A caller that waits runs the loop itself, which saves two thread wake-ups on each call. A
/// background thread takes over when no caller has run it briefly, and yields to the next caller.
class AsioLoop final : public Loop {
 public:
  AsioLoop();
  ~AsioLoop() override;

  boost::asio::io_context& io() { return *io_; }

  /// The loop polls `poller` for as long as its owner keeps it alive.
  void add_poller(std::weak_ptr<Poller> poller) { pollers_.push_back(std::move(poller)); }

  Time now() const override { return std::chrono::steady_clock::now(); }
  std::uint64_t random() override;
  bool is_current() const override {
    return runner_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }
  bool run_until(const Condition& done, Time deadline) override;
  void run_if_free() override;
  void stop() override;

 private:
  class RunnerScope;

  void wake() override;
  void run_in_background();
  void run_while_not(const Condition& done, Time deadline);
  void yield();
  bool poll(Time time, bool is_idle);
  bool visit_pollers(bool (Poller::*action)(), bool result_if_work);
  void sleep(const Condition& done, Time deadline);

  std::unique_ptr<boost::asio::io_context> io_;
  std::vector<std::weak_ptr<Poller>> pollers_;
  std::random_device entropy_;
  Time next_io_;
  bool core_contended_ = false;

  std::mutex mutex_;
  std::condition_variable callers_;
  std::condition_variable standby_;
  std::atomic<std::thread::id> runner_;  // Written only with `mutex_` held.
  std::atomic<int> waiting_callers_ = 0;

  std::atomic<bool> sleeping_ = false;
  std::atomic<bool> stopping_ = false;
  std::uint64_t runs_finished_ = 0;
  bool background_runs_ = false;
  bool background_parked_ = false;
  std::thread background_;
};

}  // namespace shardwire

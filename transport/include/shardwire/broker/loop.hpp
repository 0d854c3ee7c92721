#pragma once

#include <shardwire/broker/clock.hpp>

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace shardwire {

class Broker;
class Loop;

using Task = std::function<void()>;
using Condition = std::function<bool()>;

/// A handle to a scheduled task. Destroying or replacing it, on its loop, cancels the task.
class Timer {
 public:
  Timer() = default;
  Timer(Timer&& other) noexcept { *this = std::move(other); }
  Timer& operator=(Timer&& other) noexcept;
  ~Timer();

 private:
  friend class Loop;
  using Key = std::pair<Time, std::uint64_t>;
  Timer(Loop* loop, Key key) : loop_(loop), key_(key) {}

  Loop* loop_ = nullptr;
  Key key_;
};

/// An event loop, which gives its actors a clock, random numbers, brokers and a task queue. One
/// thread at a time runs the loop, though not always the same one. Only that thread may call a
/// method, unless the method's comment says "any thread".
class Loop : public Clock {
 public:
  Loop();
  ~Loop() override;

  virtual std::uint64_t random() = 0;

  /// Any thread. Whether the caller is inside one of this loop's tasks, and so must not block.
  virtual bool is_current() const = 0;

  /// Any thread, outside the loop. Blocks until `done` holds or the deadline passes, running the
  /// loop if it is free. `done` must not block, and only the loop's tasks may make it true.
  virtual bool run_until(const Condition& done, Time deadline) = 0;

  /// Any thread. Runs the posted tasks now, unless the loop is already running. Never blocks.
  virtual void run_if_free() = 0;

  /// Any thread, outside the loop. After this call the loop runs only inside `run_until`.
  virtual void stop() = 0;

  /// Any thread.
  void post(Task task);

  /// Any thread. Posts user code, which runs only between tasks and never inside one.
  void post_callback(Task callback);

  /// Any thread, also from a callback. Waits for `done`, which posted tasks alone must bring about.
  void settle(const Condition& done);

  /// Any thread, also from a callback. Runs `task` on the loop, and waits for it.
  void run(const Task& task);

  /// Runs `task` after this round's tasks. Links use this to send a round's frames in one batch.
  void defer(Task task) { deferred_.push_back(std::move(task)); }

  [[nodiscard]] Timer at(Time time, Task task);

  /// Add all brokers before the loop is first used.
  void add_broker(const std::string& scheme, std::unique_ptr<Broker> broker);
  Broker* find_broker(const std::string& scheme) const;

 protected:
  /// Any thread. Tells whoever runs the loop that work was posted.
  virtual void wake() = 0;

  /// Runs the tasks that are queued now, but not those that they post.
  void run_tasks();
  /// Runs the timers due by `time`, then tasks and callbacks. Returns whether there were any.
  bool run_round(Time time);

  bool has_work() const {
    return has_posted_ || !tasks_.empty() || !callbacks_.empty() || !deferred_.empty();
  }
  Time next_timer() const { return timers_.empty() ? never : timers_.begin()->first.first; }
  void discard_work();

 private:
  friend class Timer;

  struct Posted {
    std::deque<Task>* queue;
    Task task;
  };

  void enqueue(std::deque<Task>& queue, Task&& task);
  void collect_posted();

  std::map<Timer::Key, Task> timers_;
  std::uint64_t timer_count_ = 0;
  std::map<std::string, std::unique_ptr<Broker>> brokers_;
  std::deque<Task> tasks_;
  std::deque<Task> deferred_;
  std::deque<Task> callbacks_;

  std::mutex posted_mutex_;
  std::vector<Posted> posted_;  // Posted from outside the loop.
  std::atomic<bool> has_posted_ = false;
};

}  // namespace shardwire

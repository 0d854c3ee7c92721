#include <shardwire/broker/loop.hpp>

#include <shardwire/broker/link.hpp>

#include <utility>

namespace shardwire {
namespace {

// Runs only the tasks queued on entry. A task may post more, or run some itself through `settle`.
inline void run_queued(std::deque<Task>& queue) {
  if (queue.empty()) return;
  for (std::size_t count = queue.size(); count > 0 && !queue.empty(); --count) {
    const Task task = std::move(queue.front());
    queue.pop_front();
    task();
  }
}

}  // namespace

Timer& Timer::operator=(Timer&& other) noexcept {
  if (loop_ != nullptr) loop_->timers_.erase(key_);
  loop_ = std::exchange(other.loop_, nullptr);
  key_ = other.key_;
  return *this;
}

Timer::~Timer() {
  if (loop_ != nullptr) loop_->timers_.erase(key_);
}

Loop::Loop() = default;
Loop::~Loop() = default;

void Loop::post(Task task) { enqueue(tasks_, std::move(task)); }

void Loop::post_callback(Task callback) { enqueue(callbacks_, std::move(callback)); }

void Loop::enqueue(std::deque<Task>& queue, Task&& task) {
  if (is_current()) {
    collect_posted();  // Keep the order: tasks that other threads posted earlier go first.
    queue.push_back(std::move(task));
  } else {
    const std::scoped_lock lock(posted_mutex_);
    posted_.push_back({&queue, std::move(task)});
    has_posted_ = true;
  }
  wake();
}

void Loop::collect_posted() {
  if (!has_posted_) return;
  const std::scoped_lock lock(posted_mutex_);
  for (Posted& posted : posted_) posted.queue->push_back(std::move(posted.task));
  posted_.clear();
  has_posted_.store(false, std::memory_order_relaxed);
}

void Loop::settle(const Condition& done) {
  if (is_current()) {
    while (!done()) run_tasks();
  } else {
    run_until(done, never);
  }
}

void Loop::run(const Task& task) {
  std::atomic<bool> ran = false;
  std::exception_ptr error;
  post([&] {
    try {
      task();
    } catch (...) {
      error = std::current_exception();
    }
    ran = true;
  });
  settle([&] { return ran.load(); });
  if (error) std::rethrow_exception(error);
}

Timer Loop::at(Time time, Task task) {
  const Timer::Key key(time, timer_count_++);
  timers_.emplace_hint(timers_.end(), key, std::move(task));
  return {this, key};
}

void Loop::add_broker(const std::string& scheme, std::unique_ptr<Broker> broker) {
  brokers_[scheme] = std::move(broker);
}

Broker* Loop::find_broker(const std::string& scheme) const {
  const auto found = brokers_.find(scheme);
  return found == brokers_.end() ? nullptr : found->second.get();
}

void Loop::run_tasks() {
  collect_posted();
  run_queued(tasks_);
  run_queued(deferred_);
}

bool Loop::run_round(Time time) {
  bool worked = has_work();
  for (; next_timer() <= time; worked = true) {
    timers_.extract(timers_.begin()).mapped()();
  }
  run_tasks();
  run_queued(callbacks_);
  return worked;
}

void Loop::discard_work() {
  collect_posted();
  tasks_.clear();
  deferred_.clear();
  callbacks_.clear();
  brokers_.clear();
}

}  // namespace shardwire

#include <shardwire/broker/asio_loop.hpp>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include <utility>

namespace shardwire {
namespace {

using namespace std::chrono_literals;

// Waking a sleeping thread takes tens of microseconds, so an idle loop spins for about that long.
// If no other thread wants the core, it spins until a wake-up would add only a few percent.
constexpr Duration contended_spin_time = 100us;
constexpr Duration spin_time = 500us;

// A round trip through shared memory takes less than this, and a system call would delay it.
constexpr Duration busy_poll_time = 10us;
// A yield that takes longer than this ran another thread, which means the core is contended.
constexpr Duration uncontended_yield_time = 2us;
// While the sockets are quiet, a busy loop polls them only this often.
constexpr Duration io_interval = 50us;

// How often the background thread checks whether callers still run the loop. Checking is cheaper
// than being woken after every call.
constexpr Duration standby_interval = 500us;
constexpr int checks_before_parking = 8;

const std::thread::id no_thread;

/// Keeps a thread from yielding to threads that compute, each of which would take a whole time
/// slice. The kernel lets a thread that wakes up interrupt those, so sleeping is then quicker.
class YieldPause {
 public:
  bool is_over(Time time) const { return time >= ends_; }

  // One slow yield may be chance. Each further one that follows soon doubles the pause.
  void note_yield(Time started, Time ended) {
    constexpr Duration lost_slice_time = 1ms;
    quick_yields_left_ = std::max(quick_yields_left_ - 1, 0);
    if (ended - started < lost_slice_time) return;
    const bool is_repeat = std::exchange(quick_yields_left_, 16) != 0;
    length_ = is_repeat ? std::clamp<Duration>(2 * length_, 4ms, 1s) : Duration();
    ends_ = ended + length_;
  }

 private:
  Time ends_;
  Duration length_{};
  int quick_yields_left_ = 0;
};

// For each thread, since the background thread may share its core with a caller that computes.
constinit thread_local YieldPause yield_pause;

}  // namespace

/// Makes the calling thread the loop's runner, and releases the lock, for the life of this object.
class AsioLoop::RunnerScope {
 public:
  RunnerScope(AsioLoop& loop, std::unique_lock<std::mutex>& lock) : loop_(loop), lock_(lock) {
    loop_.runner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    lock_.unlock();
  }
  RunnerScope(const RunnerScope&) = delete;
  RunnerScope& operator=(const RunnerScope&) = delete;
  ~RunnerScope() {
    lock_.lock();
    loop_.runner_.store(no_thread, std::memory_order_relaxed);
    ++loop_.runs_finished_;
    if (loop_.waiting_callers_ > 0) loop_.callers_.notify_all();
    if (std::exchange(loop_.background_parked_, false)) loop_.standby_.notify_one();
  }

 private:
  AsioLoop& loop_;
  std::unique_lock<std::mutex>& lock_;
};

AsioLoop::AsioLoop() : io_(std::make_unique<boost::asio::io_context>(1)) {
  io_->get_executor().on_work_started();  // Or Asio stops when it runs out of work.
  background_ = std::thread([this] { run_in_background(); });
}

AsioLoop::~AsioLoop() {
  stop();
  discard_work();  // Tasks hold sockets, which must be destroyed before their io_context.
}

void AsioLoop::stop() {
  {
    const std::scoped_lock lock(mutex_);
    if (stopping_.exchange(true)) return;
  }
  standby_.notify_one();
  wake();
  background_.join();
}

std::uint64_t AsioLoop::random() {
  return std::uniform_int_distribution<std::uint64_t>()(entropy_);
}

void AsioLoop::wake() {
  if (sleeping_ && sleeping_.exchange(false)) boost::asio::post(*io_, [] {});
}

bool AsioLoop::run_until(const Condition& done, Time deadline) {
  std::unique_lock lock(mutex_);
  if (runner_ != no_thread) {
    ++waiting_callers_;
    if (background_runs_) wake();
    callers_.wait_until(lock, deadline, [&] { return runner_ == no_thread || done(); });
    --waiting_callers_;
  }
  if (runner_ == no_thread && !done()) {
    const RunnerScope scope(*this, lock);
    run_while_not(done, deadline);
  }
  return done();
}

void AsioLoop::run_if_free() {
  std::unique_lock lock(mutex_);
  if (runner_ != no_thread) return;
  const RunnerScope scope(*this, lock);
  run_tasks();
}

void AsioLoop::run_in_background() {
  std::unique_lock lock(mutex_);
  for (int quiet_checks = 0; !stopping_;) {
    const std::uint64_t runs_before = runs_finished_;
    standby_.wait_for(lock, standby_interval);
    quiet_checks = runs_finished_ == runs_before ? quiet_checks + 1 : 0;
    if (quiet_checks > 0 && runner_ == no_thread && waiting_callers_ == 0) {
      background_runs_ = true;
      {
        const RunnerScope scope(*this, lock);
        run_while_not([this] { return waiting_callers_ > 0 || stopping_; }, never);
      }
      background_runs_ = false;
    } else if (quiet_checks >= checks_before_parking && runner_ != no_thread) {
      background_parked_ = true;  // A caller may stay in the loop indefinitely.
      standby_.wait(lock, [this] { return !background_parked_ || stopping_; });
    }
  }
}

void AsioLoop::run_while_not(const Condition& done, Time deadline) {
  for (Time idle_since = never;;) {
    const Time time = now();
    // For a moment after its last work, a loop with pollers makes no system calls.
    const bool is_busy_polling = idle_since == never || (!pollers_.empty() && !core_contended_ &&
                                                         time - idle_since < busy_poll_time);
    const bool polled = poll(time, !is_busy_polling);
    const bool worked = run_round(time) || polled;
    if (done() || time >= deadline) return;
    idle_since = worked ? never : std::min(idle_since, time);
    if (worked) {
      if (waiting_callers_ == 0) continue;
      const std::scoped_lock lock(mutex_);
      callers_.notify_all();
    } else if (is_busy_polling) {
      continue;
    } else if (yield_pause.is_over(time) &&
               time - idle_since < (core_contended_ ? contended_spin_time : spin_time)) {
      yield();
    } else {
      sleep(done, deadline);
      idle_since = never;
    }
  }
}

// The peer that we wait for may need this core.
void AsioLoop::yield() {
  const Time before = now();
  std::this_thread::yield();
  const Time after = now();
  core_contended_ = after - before > uncontended_yield_time;
  yield_pause.note_yield(before, after);
}

bool AsioLoop::poll(Time time, bool is_idle) {
  bool worked = false;
  if (is_idle || time >= next_io_) {
    worked = io_->poll_one() != 0;
    next_io_ = worked ? time : time + io_interval;
  }
  return visit_pollers(&Poller::poll, true) || worked;
}

// Iterates by index, because a poller may add other pollers.
bool AsioLoop::visit_pollers(bool (Poller::*action)(), bool result_if_work) {
  bool any = false;
  for (std::size_t i = pollers_.size(); i-- > 0;) {
    if (const auto poller = pollers_[i].lock()) {
      any |= ((*poller).*action)() == result_if_work;
    } else {
      pollers_.erase(pollers_.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  return any;
}

void AsioLoop::sleep(const Condition& done, Time deadline) {
  sleeping_ = true;  // Set before the last check for work, so that any later post wakes us.
  if (!visit_pollers(&Poller::arm, false) && !has_work() && !done()) {
    io_->run_one_until(std::min(deadline, next_timer()));
    next_io_ = {};
  }
  sleeping_ = false;
}

}  // namespace shardwire

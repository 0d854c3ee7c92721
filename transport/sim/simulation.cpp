#include "transport/sim/simulation.hpp"

#include <utility>

#include "transport/sim/sim_broker.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

class SimLoop final : public Loop {
 public:
  explicit SimLoop(Simulation& simulation) : simulation_(simulation) {}
  ~SimLoop() override { discard_work(); }

  Time now() const override { return simulation_.now(); }
  std::uint64_t random() override { return simulation_.random(); }
  // There is one thread, so no loop can be waited for from inside any other.
  bool is_current() const override { return simulation_.inside_event(); }
  bool run_until(const Condition& done, Time deadline) override {
    return simulation_.run_until(done, deadline);
  }
  void run_if_free() override {}
  void stop() override {}

 private:
  // The jitter lets the seed choose how the loops interleave.
  void wake() override { run_by(now() + simulation_.jitter(5us)); }

  void run_by(Time time) {
    if (time >= next_round_) return;
    next_round_ = time;
    simulation_.at(time, [this, time, alive = std::weak_ptr(alive_)] {
      if (alive.expired() || next_round_ != time) return;
      next_round_ = never;
      run_round(time);
      run_by(has_work() ? now() : next_timer());
    });
  }

  Simulation& simulation_;
  Time next_round_ = never;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

std::unique_ptr<Loop> Simulation::make_loop() {
  auto loop = std::make_unique<SimLoop>(*this);
  loop->add_broker("sim", make_sim_broker(*loop, *this));
  return loop;
}

bool Simulation::run_until(const Condition& done, Time deadline) {
  while (!done()) {
    if (events_.empty() || events_.begin()->first > deadline) {
      if (deadline != never) now_ = std::max(now_, deadline);
      return false;
    }
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    inside_event_ = true;
    event.mapped()();
    inside_event_ = false;
  }
  return true;
}

void Simulation::run_for(Duration time) {
  run_until([] { return false; }, now_ + time);
}

}  // namespace shardwire

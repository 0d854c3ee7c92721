#include "transport/sim/simulation.hpp"

#include <utility>

namespace shardwire {
namespace {

using namespace std::chrono_literals;

class SimLoop final : public Loop {
 public:
  SimLoop(Simulation& simulation, std::shared_ptr<SimNode> node)
      : simulation_(simulation), node_(std::move(node)) {}
  ~SimLoop() override { discard_work(); }

  Time now() const override { return simulation_.now(); }
  std::uint64_t random() override { return simulation_.random(); }
  // All loops share one thread, so code inside any loop must not block on another loop.
  bool is_current() const override { return simulation_.inside_event(); }
  bool run_until(const Condition& done, Time deadline) override {
    if (!done()) simulation_.thaw(*node_);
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
      if (node_->frozen) {
        return simulation_.at_thaw(*node_, [this, alive] {
          if (alive.expired()) return;
          next_round_ = never;
          wake();
        });
      }
      next_round_ = never;
      run_round(time);
      if (has_work()) return run_by(now());
      // Sliced work sets a timer for now. Give each slice a random duration, so that messages and
      // faults can fall between slices.
      run_by(next_timer() > now() ? next_timer() : now() + simulation_.jitter(100us));
    });
  }

  Simulation& simulation_;
  std::shared_ptr<SimNode> node_;
  Time next_round_ = never;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

std::unique_ptr<Loop> Simulation::make_loop(const std::shared_ptr<SimNode>& node) {
  auto loop = std::make_unique<SimLoop>(*this, node);
  loop->add_broker("sim", network_.make_broker(*loop, node));
  return loop;
}

void Simulation::thaw(SimNode& node) {
  if (!std::exchange(node.frozen, false)) return;
  for (auto& [owner, event] : std::exchange(frozen_, {})) {
    owner == &node ? event() : at_thaw(*owner, std::move(event));
  }
  network_.resume();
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

// Runs random calls under random faults, and checks the guarantees:
//
//     simulate FIRST_SEED LAST_SEED [mirrors|replicas|restarts]
//
// With `replicas`, it runs jobs that have them, and kills, freezes and cuts off their servers. With
// `restarts`, it kills the scheduler and the workers of a standing cluster too.
#include <shardwire/testing/harness.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <random>

#include "bounded_rows.hpp"
#include "history.hpp"
#include "mirrors.hpp"
#include "outages.hpp"
#include "own_rows.hpp"
#include "resizes.hpp"
#include "restarts.hpp"

namespace simulation {
namespace {

using namespace std::chrono_literals;
using Duration = sw::Harness::Duration;

// A caller fills its buffers with this value as soon as the call releases them, so that any later
// read or write by the library is detected.
constexpr float poison = 1e6F;

/// A call, with its buffers.
struct OpenCall {
  Event* event;
  Duration deadline;
  std::vector<float> input{};
  std::optional<sw::Slots> output{};
  sw::Rpc rpc{};
  bool buffers_back = false;
};

class Run {
 public:
  Run(std::uint64_t seed, int replicas)
      : random_(seed),
        replicas_(replicas),
        // Most runs with replicas are short, so that many seeds are affordable.
        steps_(replicas > 1 && seed % 16 != 0 ? 14 : 60),
        // In a mild run nothing dies or times out, so every call must succeed.
        mild_(seed % 2 == 0 || (replicas > 1 && seed % 8 != 1)),
        resizes_(seed % 4 >= 2),
        servers_(replicas + pick(replicas == 1 ? 3 : 2)),
        workers_(1 + pick(3)),
        shards_(1 + pick(2)),
        job_({.servers = servers_,
              .workers = workers_,
              .seed = seed,
              .settings = {.shards = shards_,
                           .partitions = 8,
                           .timeout = timeout_,
                           .chunk_bytes = (1 + pick(4)) * dim * sizeof(float),
                           .replicas = replicas}}),
        operator_(job_, servers_) {
    for (int rank = 0; rank < workers_; ++rank) {
      tables_.push_back(open(rank).value());
      own_rows_.emplace_back(job_.worker(rank));
      // A failover may lose the latest uses of rows, which `BoundedRows` does not model.
      if (replicas == 1) bounded_rows_.emplace_back(job_.worker(rank), servers_ * shards_);
    }
  }

  sw::Harness& job() { return job_; }
  const std::map<sw::Code, int>& outcomes() const { return outcomes_; }

  void run() {
    for (int step = 0; step < steps_; ++step) {
      if (resizes_ && pick(8) == 0) operator_.resize(random_());
      if (replicas_ > 1 && pick(7) == 0) fail_a_server();
      pick(4) == 0 ? cause_fault() : make_call(pick(workers_));
      if (pick(2) == 0) run_for(Duration(pick(400'000)));
    }
    recover();
    server_faults_.relent();
    even_out_barriers();
    run_until_calls_end();
    for (int rank = 0; rank < workers_; ++rank) read(rank, {0, 1, 2, 3, 4, 5, 6, 7}, {});
    run_until_calls_end();
    operator_.finish(had_fatal_fault_ || replicas_ > 1, timeout_);
    run_for(replicas_ > 1 ? 10ms : 1s);

    for (const OpenCall& call : calls_) {
      guarantee(!call.output || std::ranges::count(call.output->values(), poison) ==
                                    std::ssize(call.output->values()),
                "nothing writes a buffer after its call has ended");
    }
    check_rows(history_);
    for (int rank = 0; rank < workers_ && !had_fatal_fault_; ++rank) {
      guarantee(replicas_ > 1 || job_.worker(rank).dead_nodes().value().empty(),
                "a short fault kills nobody");
      own_rows_[rank].check();
      if (mild_ && !resizes_ && replicas_ == 1) bounded_rows_[rank].check_across_a_load(random_);
    }
    if (!replaced_) check_barriers(history_, workers_);
  }

 private:
  int pick(int count) { return static_cast<int>(random_() % count); }
  static std::string worker(int rank) { return fmt::format("worker {}", rank); }

  std::string pick_node() {
    const int servers = operator_.servers();
    const int which = pick(1 + (2 * (servers + workers_))) / 2;
    if (which < workers_) return worker(which);
    return which < workers_ + servers ? fmt::format("server {}", which - workers_) : "scheduler";
  }

  sw::Result<sw::Table> open(int rank) {
    return job_.worker(rank).table({.name = "t", .dim = dim, .optimizer = sw::Sgd{.lr = 1}});
  }

  OpenCall& begin(int rank, std::vector<sw::Key> keys, sw::CallOptions options) {
    poll_calls();
    Event& event = history_.emplace_back(
        Event{.rank = rank, .started = ++logical_time_, .keys = std::move(keys)});
    return calls_.emplace_back(OpenCall{&event, job_.now() + options.timeout.value_or(timeout_)});
  }

  sw::Slots& make_output(OpenCall& call) {
    return call.output.emplace(
        job_.worker(call.event->rank).slots(call.event->keys.size(), dim).value());
  }

  void read(int rank, std::vector<sw::Key> keys, sw::CallOptions options) {
    OpenCall& call = begin(rank, std::move(keys), options);
    call.rpc = tables_[rank].pull(call.event->keys, make_output(call),
                                  {.create = pick(2) == 0, .timeout = options.timeout});
  }

  void write(int rank, std::vector<sw::Key> keys, sw::CallOptions options) {
    OpenCall& call = begin(rank, std::move(keys), options);
    const std::vector<sw::Key>& call_keys = call.event->keys;
    const std::size_t column = *(call.event->column = ++writes_);
    const int kind = pick(3);
    call.input.resize(call_keys.size() * dim);
    for (std::size_t at = 0; at < call.input.size(); at += dim) {
      call.input[at] = call.input[at + column] = call.input[at + dim - 1] = kind == 0 ? 1 : -1;
    }
    const sw::Table& table = tables_[rank];
    if (kind == 0) call.rpc = table.add(call_keys, call.input, options);
    if (kind == 1) call.rpc = table.update(call_keys, call.input, {options.timeout});
    if (kind == 2)
      call.rpc = table.update_and_pull(call_keys, call.input, make_output(call), {options.timeout});
    if (pick(5) != 0) return;
    // Drop the Rpc, then find the call by its id to learn how it ends.
    const std::uint64_t id = std::exchange(call.rpc, {}).id();
    take_buffers_back(call);
    const auto found = job_.worker(rank).find(id);
    if (found.ok()) call.rpc = found.value();
  }

  void enter_barrier(int rank, sw::CallOptions options) {
    OpenCall& call = begin(rank, {}, options);
    call.event->is_barrier = true;
    call.rpc = job_.worker(rank).barrier("b", {.timeout = options.timeout});
    ++entries_[rank];
  }

  void even_out_barriers() {
    const int most = std::ranges::max(entries_);
    for (int rank = 0; rank < workers_; ++rank) {
      while (entries_[rank] < most) enter_barrier(rank, {});
    }
  }

  void make_call(int rank) {
    std::vector<sw::Key> keys(1 + pick(8));
    for (sw::Key& key : keys) key = pick(8);
    sw::CallOptions options;
    if (!mild_ && pick(4) == 0) options.timeout = std::chrono::milliseconds(1 + pick(3));
    const int kind = pick(10);
    if (kind < 5 && writes_ < max_writes) return write(rank, keys, options);
    if (kind == 5) return enter_barrier(rank, options);
    if (kind == 7 && mild_) return own_rows_[rank].change(random_());
    if (kind == 6 && mild_ && replicas_ == 1) {
      for (int calls = 0; calls < 4; ++calls) bounded_rows_[rank].change(random_());
      return;
    }
    if (kind == 6 && !mild_ && !calls_.empty()) {
      const OpenCall& victim =
          calls_[calls_.size() - 1 - pick(std::min(4, static_cast<int>(calls_.size())))];
      return victim.rpc.cancel();
    }
    read(rank, keys, options);
  }

  void cause_fault() {
    const std::string a = pick_node();
    const std::string b = pick_node();
    const int kind = pick(mild_ ? 6 : 8);
    if (kind < 2) return job_.reset(a, b);
    if (kind < 4) return disturb_message();
    if (kind < 6) {
      kind == 4 ? job_.partition(a, b) : job_.freeze(a);
      if (kind == 5) frozen_.push_back(a);
      for (int calls = pick(3); calls > 0; --calls) make_call(pick(workers_));
      if (pick(3) == 0) job_.reset(a, b);
      const bool for_long = !mild_ && pick(8) == 0;
      had_fatal_fault_ |= for_long;
      run_for(for_long ? Duration(1s) * pick(15) : Duration(1ms) * pick(10));
      return recover();
    }
    if (kind == 7 || pick(3) != 0) return;
    had_fatal_fault_ = true;
    if (!a.starts_with("worker")) {
      if (pick(3) != 0) return;
      has_lost_scheduler_ |= a == "scheduler";
      return pick(2) == 0 ? job_.kill(a) : job_.restart(a).value();
    }
    replaced_ = true;
    const int rank = a.back() - '0';
    const bool replaced = job_.restart(a).ok();
    poll_calls();
    // With a new scheduler and new servers, it has joined another job, whose table is empty.
    if (!replaced || has_lost_scheduler_) return;
    if (const auto table = open(rank); table.ok()) tables_[rank] = table.value();
  }

  void fail_a_server() {
    if (had_fatal_fault_) return;
    for (int calls = pick(3); calls > 0; --calls) make_call(pick(workers_));
    run_for(Duration(pick(300'000)));
    server_faults_.strike(random_(), operator_.servers(), true);
    if (pick(3) == 0 && !server_faults_.has_cut_worker()) return;
    // Calls go on through the failover, and while the old primary may think that it still is one.
    run_for(Duration(1ms) * pick(1000));
    for (int calls = 0; calls < 6; ++calls) {
      make_call(pick(workers_));
      run_for(Duration(1ms) * pick(30));
    }
    if (pick(2) == 0 || server_faults_.has_cut_worker()) server_faults_.relent();
  }

  void disturb_message() {
    const auto message = job_.step(1ms);
    if (!message || message->header().has_goodbye() || message->header().has_failure()) return;
    try {
      pick(2) == 0 ? sw::Harness::drop(*message) : job_.delay(*message, Duration(1ms) * pick(5));
    } catch (const sw::Error& error) {
      guarantee(error.status().code() == sw::Code::invalid_argument,
                "only a closing link sends at once");
    }
  }

  void recover() {
    job_.heal();
    for (const std::string& node : std::exchange(frozen_, {})) {
      job_.thaw(node);
      last_thaw_ = job_.now();
    }
  }

  void run_for(Duration time) {
    job_.run_until(
        [this] {
          poll_calls();
          return false;
        },
        time);
  }

  void run_until_calls_end() {
    guarantee(job_.run_until([this] { return poll_calls(); }, 31s), "every call ends");
  }

  /// Polls the open calls, as another thread of each caller could. Returns true if all have ended.
  bool poll_calls() {
    bool all_ended = true;
    ++logical_time_;
    for (OpenCall& call : calls_) {
      if (call.rpc.id() == 0) continue;
      const bool ready = call.rpc.ready();
      if (call.output && !call.buffers_back) {
        guarantee(ready == (call.output->status() != sw::Code::pending),
                  "the status word changes when the call ends");
      }
      if (ready) {
        record_end(call);
        continue;
      }
      all_ended = false;
      guarantee(!frozen_.empty() || job_.now() <= std::max(call.deadline, last_thaw_) + 1ms,
                "a call ends by its deadline");
    }
    return all_ended;
  }

  void record_end(OpenCall& call) {
    const sw::Status status = std::exchange(call.rpc, {}).wait();
    ++outcomes_[status.code()];
    if (mild_) status.value();
    check_failure(status);
    Event& event = *call.event;
    event.ended = logical_time_;
    event.ok = status.ok();
    event.may_have_applied = status.may_have_applied();
    if (call.output && !call.buffers_back) {
      guarantee(call.output->status() == status.code(), "the status word holds the call's code");
      event.rows.assign(call.output->values().begin(), call.output->values().end());
    }
    take_buffers_back(call);
  }

  void check_failure(const sw::Status& status) const {
    if (status.ok() || status.code() == sw::Code::cancelled) return;
    guarantee(had_fatal_fault_ || status.code() == sw::Code::timed_out,
              "a short fault fails no call that has time");
    const auto says = [&](const char* text) {
      return status.message().find(text) != std::string::npos;
    };
    guarantee(says("server ") || says("worker ") || says("the scheduler") || says("an earlier"),
              "an error names the peer");
  }

  static void take_buffers_back(OpenCall& call) {
    if (std::exchange(call.buffers_back, true)) return;
    std::ranges::fill(call.input, poison);
    if (call.output) std::ranges::fill(call.output->values(), poison);
  }

  std::mt19937_64 random_;
  int replicas_;
  int steps_;
  bool mild_;
  // A barrier may stay open through many waits for copies to be rebuilt.
  std::chrono::milliseconds timeout_ = replicas_ > 1 && mild_ ? 120s : 30s;
  bool resizes_;  // That changes the shares of a limit, which `BoundedRows` does not model.
  int servers_;
  int workers_;
  int shards_;
  sw::Harness job_;
  Operator operator_;
  ServerFaults server_faults_{job_, replicas_, workers_};
  std::vector<sw::Table> tables_;
  std::vector<OwnRows> own_rows_;
  std::vector<BoundedRows> bounded_rows_;
  History history_;
  std::deque<OpenCall> calls_;
  std::uint64_t logical_time_ = 0;
  std::size_t writes_ = 0;
  std::vector<int> entries_ = std::vector<int>(workers_);
  bool had_fatal_fault_ = false;  // A node may have been killed, or cut off for long.
  bool replaced_ = false;
  bool has_lost_scheduler_ = false;
  std::vector<std::string> frozen_;
  Duration last_thaw_{};
  std::map<sw::Code, int> outcomes_;
};

/// Prints the trace if a guarantee is broken.
bool holds(auto& run, std::uint64_t seed) try {
  run.run();
  return true;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}seed {}: {}\n", run.job().trace(), seed, error.what());
  return false;
}

using Outcomes = std::map<sw::Code, std::uint64_t>;

bool history_holds(std::uint64_t seed, int replicas, Outcomes& outcomes) {
  Run run(seed, replicas);
  const bool held = holds(run, seed);
  for (const auto& [code, count] : run.outcomes()) outcomes[code] += count;
  return held;
}

bool holds_without_replicas(std::uint64_t seed, Outcomes& outcomes) {
  Outages outages(seed);
  Resizes resizes(seed, 1);
  return history_holds(seed, 1, outcomes) && holds(outages, seed) && holds(resizes, seed);
}

bool holds_with_replicas(std::uint64_t seed, Outcomes& outcomes) {
  const int replicas = seed % 5 < 3 ? 2 : 3;
  if (seed % 3 != 0) return history_holds(seed, replicas, outcomes);
  Resizes resizes(seed, replicas);
  return holds(resizes, seed);
}

bool holds_with_restarts(std::uint64_t seed, Outcomes& /*outcomes*/) {
  Restarts restarts(seed);
  return holds(restarts, seed);
}

bool holds_with_mirrors(std::uint64_t seed, Outcomes& /*outcomes*/) {
  Mirrors mirrors(seed);
  return holds(mirrors, seed);
}

}  // namespace
}  // namespace simulation

int main(int argc, char** argv) try {
  const std::map<std::string_view, bool (*)(std::uint64_t, simulation::Outcomes&)> kinds{
      {"", simulation::holds_without_replicas},
      {"mirrors", simulation::holds_with_mirrors},
      {"replicas", simulation::holds_with_replicas},
      {"restarts", simulation::holds_with_restarts}};
  const auto kind = kinds.find(argc == 4 ? argv[3] : "");
  if (argc < 3 || argc > 4 || kind == kinds.end())
    throw std::runtime_error("usage: simulate FIRST_SEED LAST_SEED [mirrors|replicas|restarts]");
  simulation::Outcomes outcomes;
  for (std::uint64_t seed = std::stoull(argv[1]); seed <= std::stoull(argv[2]); ++seed) {
    if (!kind->second(seed, outcomes)) return 1;
  }
  fmt::print("no violation{}\n", outcomes.empty() ? "" : ". Calls by outcome:");
  for (const auto& [code, count] : outcomes) fmt::print("{:>12} {}\n", count, to_string(code));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}

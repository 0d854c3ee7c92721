#include "server_faults.hpp"

#include <fmt/core.h>

namespace simulation {
namespace {

using namespace std::chrono_literals;

std::string server(int rank) { return fmt::format("server {}", rank); }

}  // namespace

int ServerFaults::pick(int count) {
  const auto chosen = static_cast<int>(random_ % count);
  random_ /= count;
  return chosen;
}

std::string ServerFaults::pick_victim(int servers) {
  std::string victim = server(pick(servers));
  const bool is_too_many = !victims_.contains(victim) && std::ssize(victims_) + 1 >= replicas_;
  if (is_too_many && !has_split_servers_ && pick(2) == 0) return *victims_.begin();
  if (is_too_many || has_split_servers_) settle();
  victims_.insert(victim);
  return victim;
}

void ServerFaults::strike(std::uint64_t random, int servers, bool may_cut_workers) {
  random_ = random;
  const int kind = pick(12);
  if (kind < 2) return relent();
  if (kind == 2) {  // Each of the two may lose its backup on the other.
    if (!victims_.empty() || has_split_servers_) settle();
    has_split_servers_ = true;
    const std::string from = server(pick(servers));
    const std::string to = server(pick(servers));
    if (from != to) pick(2) == 0 ? job_.block(from, to) : job_.partition(from, to);
    return;
  }
  const std::string victim = pick_victim(servers);
  if (killed_.contains(victim)) return relent();
  if (kind < 7) {
    frozen_.erase(victim);
    if (kind < 5) return job_.restart(victim).value();
    job_.kill(victim);
    killed_.insert(victim);
  } else if (kind < 9) {
    job_.freeze(victim);
    frozen_.insert(victim);
  } else if (kind == 9) {
    pick(2) == 0 ? job_.block(victim, "scheduler") : job_.block("scheduler", victim);
  } else {
    // A worker that is cut off with the server hears of no failover, and goes on asking it.
    cut_off(victim, servers, may_cut_workers ? fmt::format("worker {}", pick(workers_)) : "");
  }
}

void ServerFaults::crash_soon(std::uint64_t random, int servers, sw::Harness::Duration time) {
  random_ = random;
  const std::string victim = pick_victim(servers);
  job_.crash_after(victim, time * pick(1000) / 1000);
  frozen_.erase(victim);
  killed_.insert(victim);
}

void ServerFaults::cut_off(const std::string& victim, int servers, const std::string& companion) {
  if (!companion.empty()) job_.run_for(10ms);  // It may be dialing the scheduler again.
  std::vector<std::string> others{"scheduler"};
  for (int rank = 0; rank < servers; ++rank) others.push_back(server(rank));
  for (int rank = 0; rank < workers_; ++rank) others.push_back(fmt::format("worker {}", rank));
  for (const std::string& other : others) {
    if (other != victim && other != companion) job_.partition(victim, other);
  }
  has_cut_worker_ = !companion.empty();
  if (has_cut_worker_) job_.block("scheduler", companion);
}

void ServerFaults::relent() {
  job_.heal();
  has_cut_worker_ = false;
  for (const std::string& victim : std::exchange(frozen_, {})) job_.thaw(victim);
  for (const std::string& victim : std::exchange(killed_, {})) job_.restart(victim).value();
}

void ServerFaults::settle() {
  relent();
  // A server may have been declared dead, or refused while its predecessor still counted as alive.
  for (bool has_restarted = true; std::exchange(has_restarted, false);) {
    job_.run_for(has_split_servers_ ? 5s : 1500ms);
    for (const std::string& victim : victims_) {
      const std::optional<sw::Status> outcome = job_.outcome(victim);
      if (!outcome || outcome->ok()) continue;
      job_.restart(victim).value();
      has_restarted = true;
      guarantee(job_.now() < 10min, "a server that is started again is admitted");
    }
  }
  victims_.clear();
  has_split_servers_ = false;
}

}  // namespace simulation

#include <shardwire/shardwire.hpp>

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <thread>

#include "commands.hpp"

namespace shardwire::command {
namespace {

/// Goes on for as long as the drain does. If that fails, the server stops with its rows.
Status drain_and_stop(const Node& server) {
  Status status = server.drain();
  for (; status.code() == Code::timed_out && !server.ended(); status = server.drain())
    fmt::print(stderr, "shardwire: {}\n", status.message());
  // Then the server has left between two attempts, or its job has ended. Its own outcome says how.
  const bool may_be_ending = status.code() == Code::not_found || status.code() == Code::closed;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  const InterruptCheck limit([&] { return std::chrono::steady_clock::now() > deadline; });
  if (may_be_ending) std::ignore = server.wait();
  if (server.ended()) return {};
  server.stop();
  return status;
}

}  // namespace

int serve(Role role, bool drains_on_term) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  setenv("SHARDWIRE_LOG_LEVEL", "info", 0);

  const Node node = (role == Role::server ? start_server({}) : start_scheduler({})).value();
  if (std::getenv("SHARDWIRE_LOG_LEVEL") == std::string_view("info"))
    fmt::print("listening on {}\n", node.address());
  std::fflush(stdout);

  const char* state_folder = std::getenv("SHARDWIRE_STATE_DIR");
  const bool may_restart = role == Role::scheduler && state_folder != nullptr && *state_folder != 0;
  std::future<Status> drained;
  bool was_cut_short = false;
  std::thread listener([&] {
    int signal = 0;
    sigwait(&signals, &signal);
    // All that the scheduler has announced is in its state folder, so its successor can go on.
    if (signal == SIGTERM && may_restart) std::_Exit(0);
    if (signal == SIGTERM && drains_on_term) {
      drained = std::async(std::launch::async, drain_and_stop, std::cref(node));
      sigwait(&signals, &signal);
      was_cut_short = !node.ended();
    }
    // A scheduler with --save-to saves first, unless it is asked again.
    for (node.stop(); !node.ended(); node.stop()) sigwait(&signals, &signal);
  });
  const Status outcome = node.wait();
  pthread_kill(listener.native_handle(), SIGINT);
  listener.join();
  if (was_cut_short)
    throw std::runtime_error("a second signal stopped the server before it was drained");
  if (drained.valid()) drained.get().value();
  outcome.value();
  return 0;
}

}  // namespace shardwire::command

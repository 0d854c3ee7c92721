#include "actors/testing/link_pair.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

#include "proto/failure.hpp"

namespace shardwire {

void LinkPair::run_check(const BrokerUnderTest& subject, void (*check)(LinkPair&)) {
  const auto run_as = [&](Role role, Descriptor other_process) -> Status {
    try {
      LinkPair pair(subject, role, std::move(other_process));
      const auto listen = [&](LinkEnd& end) {
        return to_string(end.listen(subject.address).value());
      };
      pair.address_ = parse_address(pair.run_step(pair.acceptor_, listen)).value();
      check(pair);
      return {};
    } catch (const std::exception& error) {
      return failure_from(error);
    }
  };
  if (!subject.across_processes) return run_as(Role::both, Descriptor()).value();

  std::array<int, 2> ends{};
  demand(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "cannot create a socket pair");
  const pid_t child = fork();
  close(ends[child == 0 ? 0 : 1]);
  if (child == 0) _exit(run_as(Role::acceptor, Descriptor(ends[1])).ok() ? 0 : 1);
  const Status status = run_as(Role::dialer, Descriptor(ends[0]));
  int exit_status = -1;
  if (child > 0) waitpid(child, &exit_status, 0);
  status.value();
  demand(exit_status == 0, "the listener's process failed");
}

LinkPair::LinkPair(const BrokerUnderTest& subject, Role role, Descriptor other_process)
    : other_process_(std::move(other_process)) {
  if (role != Role::acceptor) dialer_.emplace(subject);
  if (role != Role::dialer) acceptor_.emplace(subject);
}

LinkPair::~LinkPair() {
  if (dialer_) dialer_->close();
  if (acceptor_) acceptor_->close();
  if (dialer_) dialer_->run([] {});  // Runs the dialer's pending tasks while both loops exist.
}

void LinkPair::dialer(const Step& step) {
  run_step(dialer_, [&](LinkEnd& end) { return step(end), ""; });
}

void LinkPair::acceptor(const Step& step) {
  run_step(acceptor_, [&](LinkEnd& end) { return step(end), ""; });
}

void LinkPair::dial() {
  dialer([this](LinkEnd& end) { end.dial(address_); });
}

void LinkPair::connect() {
  const auto greet = [](LinkEnd& end) { end.send({}); };
  dial();
  dialer(greet);
  acceptor(&LinkEnd::skip_frame);
  acceptor(greet);
  dialer(&LinkEnd::skip_frame);
}

// The other process is sent "+" and the result, or "-" and the error message.
std::string LinkPair::run_step(std::optional<LinkEnd>& end,
                               const std::function<std::string(LinkEnd&)>& step) {
  if (!other_process_) return step(*end);
  std::string outcome(4096, 0);
  if (end) {
    try {
      outcome = fmt::format("+{}", step(*end));
    } catch (const std::exception& error) {
      outcome = fmt::format("-{}", failure_from(error).message());
    }
    send(other_process_.get(), outcome.data(), outcome.size(), MSG_NOSIGNAL);
  } else {
    const ssize_t size = recv(other_process_.get(), outcome.data(), outcome.size(), 0);
    outcome = size > 0 ? outcome.substr(0, size) : "-the other process has died";
  }
  demand(outcome.front() == '+', outcome.substr(1));
  return outcome.substr(1);
}

}  // namespace shardwire

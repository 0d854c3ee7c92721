#pragma once

#include <optional>

#include "actors/testing/link_end.hpp"
#include "storage/memory/descriptor.hpp"

namespace shardwire {

/// A listener, and a dialer that can connect to it. A check is a sequence of steps, each for one
/// end. If the ends are in two processes, both run the check, and each waits for the other's steps.
class LinkPair {
 public:
  using Step = std::function<void(LinkEnd&)>;

  /// Runs `check` on a new pair. Throws if the check fails in either process.
  static void run_check(const BrokerUnderTest& subject, void (*check)(LinkPair&));

  LinkPair(const LinkPair&) = delete;
  LinkPair& operator=(const LinkPair&) = delete;
  ~LinkPair();

  void dialer(const Step& step);
  void acceptor(const Step& step);

  const Address& address() const { return address_; }
  void dial();
  /// Dials, and then sends one frame each way, as a handshake would.
  void connect();

  std::string callers_memory;  ///< For a check to lend. It outlives the links.

 private:
  enum class Role : std::uint8_t { both, dialer, acceptor };

  LinkPair(const BrokerUnderTest& subject, Role role, Descriptor other_process);

  /// Runs `step` in the process that has `end`, and returns its result in both processes.
  std::string run_step(std::optional<LinkEnd>& end,
                       const std::function<std::string(LinkEnd&)>& step);

  Descriptor other_process_;
  std::optional<LinkEnd> dialer_;
  std::optional<LinkEnd> acceptor_;
  Address address_;
};

}  // namespace shardwire

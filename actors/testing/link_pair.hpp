#pragma once

#include <optional>

#include "actors/testing/link_end.hpp"
#include "storage/memory/descriptor.hpp"

namespace shardwire {

/// The two ends of a link, for one check of the conformance suite. The check calls `dialer` and
/// `acceptor` to run code on each end in turn. With the ends in two processes, both run the check.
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

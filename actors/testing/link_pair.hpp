#pragma once

#include <optional>

#include "actors/testing/link_end.hpp"
#include "storage/memory/descriptor.hpp"

namespace shardwire {

/// A listener, and a dialer that can connect to it. A check is a list of steps, each for one of
/// them. Across processes both run the check, and each waits while the other takes a step.
class LinkPair {
 public:
  using Step = std::function<void(LinkEnd&)>;

  /// Throws what the check does, in either process.
  static void run_check(const BrokerUnderTest& subject, void (*check)(LinkPair&));

  LinkPair(const LinkPair&) = delete;
  LinkPair& operator=(const LinkPair&) = delete;
  ~LinkPair();

  void dialer(const Step& step);
  void acceptor(const Step& step);

  const Address& address() const { return address_; }
  void dial();
  /// Also has a frame go each way, as a handshake would.
  void connect();

  std::string callers_memory;  ///< For a check to lend. It outlives the links.

 private:
  enum class Role : std::uint8_t { both, dialer, acceptor };

  LinkPair(const BrokerUnderTest& subject, Role role, Descriptor other_process);

  /// Gives both processes the step's result.
  std::string run_step(std::optional<LinkEnd>& end,
                       const std::function<std::string(LinkEnd&)>& step);

  Descriptor other_process_;
  std::optional<LinkEnd> dialer_;
  std::optional<LinkEnd> acceptor_;
  Address address_;
};

}  // namespace shardwire

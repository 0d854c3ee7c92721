#pragma once

#include <shardwire/broker/link.hpp>
#include <shardwire/broker/loop.hpp>

#include <map>
#include <mutex>
#include <optional>

namespace shardwire {

/// Maps ports to listeners, for brokers whose links never leave the process. Host names are
/// ignored. Thread-safe.
class InProcessListeners {
 public:
  struct Binding {
    Loop* loop;
    std::weak_ptr<Broker::Accept> accept;  // Lock and call only on `loop`.
  };

  using Connect = std::function<std::shared_ptr<Link>(const Address&)>;

  /// A broker for `loop` that listens here and dials with `connect`. It must not outlive this.
  std::unique_ptr<Broker> make_broker(Loop& loop, Connect connect);
  std::optional<Binding> find(const Address& address);

 private:
  class Entry;
  class LoopBroker;

  Result<std::unique_ptr<Listener>> listen(Loop& loop, Address address, Broker::Accept accept);
  bool is_taken(std::uint16_t port) const;

  std::mutex mutex_;
  std::map<std::uint16_t, Binding> bindings_;
};

}  // namespace shardwire

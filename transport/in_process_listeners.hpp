#pragma once

#include <shardwire/broker/link.hpp>
#include <shardwire/broker/loop.hpp>

#include <map>
#include <mutex>
#include <optional>

namespace shardwire {

/// Who listens on which port, for brokers whose links never leave the process. Hosts' names mean
/// nothing to it. Any thread may use it.
class InProcessListeners {
 public:
  struct Binding {
    Loop* loop;
    std::weak_ptr<Broker::Accept> accept;  // To be locked on that loop.
  };

  Result<std::unique_ptr<Listener>> listen(Loop& loop, Address address, Broker::Accept accept);
  std::optional<Binding> find(const Address& address);

 private:
  class Entry;

  bool is_taken(std::uint16_t port) const;

  std::mutex mutex_;
  std::map<std::uint16_t, Binding> bindings_;
};

}  // namespace shardwire

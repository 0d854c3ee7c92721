#pragma once

#include <shardwire/events.hpp>
#include <shardwire/service.hpp>

#include <functional>
#include <map>
#include <vector>

namespace spdlog {
class logger;
}

namespace shardwire {

class AsioLoop;
class Broker;
class Extensions;

namespace detail {

struct Additions {
  static const Additions& of(const Extensions& extensions);

  struct ServiceMaker {
    Role role;
    std::string name;
    std::function<std::unique_ptr<AnyService>()> make;
  };

  struct Hook {
    Role role;
    std::size_t kind;  ///< The event type's index in `Event`.
    std::function<void(const Event&)> run;
  };

  std::vector<ServiceMaker> services;
  std::map<std::string, UpdateRule> optimizers;
  std::vector<Hook> hooks;
  std::shared_ptr<spdlog::logger> logger;
  std::function<std::unique_ptr<Broker>(AsioLoop&)> make_broker;
};

}  // namespace detail

/// Your services, optimizers, hooks, logger and broker. Each node uses only those meant for its
/// role, so one object can be passed to `join`, `start_server`, `start_scheduler` and the test
/// harness.
class Extensions {
 public:
  /// Every node of `role` constructs an `S(arguments...)` when it starts. A server constructs one
  /// per shard. `name` must be 1 to 255 bytes long.
  template <class S, class... Arguments>
  Extensions& add_service(Role role, std::string name, const Arguments&... arguments) {
    additions_.services.push_back(
        {role, std::move(name), [... kept = arguments] { return std::make_unique<S>(kept...); }});
    return *this;
  }

  /// Defines the optimizer of tables whose `CustomOptimizer` has this name. Each shard runs its own
  /// copy of `rule` per table, on the shard's loop. If `rule` throws, that update call fails.
  ///
  ///     add_optimizer("sign", [](const sw::RowUpdate& update) {
  ///       for (std::size_t i = 0; i < update.row.size(); ++i)
  ///         update.row[i] -= std::copysign(update.lr, update.gradient[i]);
  ///     });
  Extensions& add_optimizer(const std::string& name, UpdateRule rule) {
    additions_.optimizers[name] = std::move(rule);
    return *this;
  }

  /// Calls `hook` for each event `E` on every node of `role`. A node runs its hooks in event order
  /// on a dedicated thread. A hook may be slow, throw or make calls, but must not destroy its
  /// `Node`.
  ///
  ///     add_hook<sw::NodeLeft>(sw::Role::worker, [](const sw::NodeLeft& left) { ... });
  template <class E>
  Extensions& add_hook(Role role, std::type_identity_t<std::function<void(const E&)>> hook) {
    additions_.hooks.push_back(
        {role, Event(E{}).index(),
         [hook = std::move(hook)](const Event& event) { hook(std::get<E>(event)); }});
    return *this;
  }

  /// Logs to `logger` instead of standard error. The logger's level applies, not `log_level`.
  Extensions& set_logger(std::shared_ptr<spdlog::logger> logger) {
    additions_.logger = std::move(logger);
    return *this;
  }

  /// Adds your own transport, called "custom". Each of a node's loops constructs a
  /// `B(loop, arguments...)`. `B` derives from `Broker`, which is in shardwire/broker.hpp.
  template <class B, class... Arguments>
  Extensions& set_broker(const Arguments&... arguments) {
    additions_.make_broker = [... kept = arguments](AsioLoop& loop) {
      return std::make_unique<B>(loop, kept...);
    };
    return *this;
  }

 private:
  friend struct detail::Additions;

  detail::Additions additions_;
};

inline const detail::Additions& detail::Additions::of(const Extensions& extensions) {
  return extensions.additions_;
}

}  // namespace shardwire

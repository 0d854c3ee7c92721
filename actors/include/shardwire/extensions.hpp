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

namespace detail {

struct Additions {
  struct ServiceMaker {
    Role role;
    std::string name;
    std::function<std::unique_ptr<AnyService>()> make;
  };

  struct Hook {
    Role role;
    std::size_t kind;  ///< Its index in `Event`.
    std::function<void(const Event&)> run;
  };

  std::vector<ServiceMaker> services;
  std::map<std::string, UpdateRule> optimizers;
  std::vector<Hook> hooks;
  std::shared_ptr<spdlog::logger> logger;
};

}  // namespace detail

/// What a program adds to its nodes. A node takes what is meant for its role, so one list serves
/// `join`, `start_server`, `start_scheduler` and the harness alike.
class Extensions {
 public:
  /// Each node of that role, and on a server each shard, makes an `S(arguments...)` when it starts.
  /// Names have 1 to 255 bytes.
  template <class S, class... Arguments>
  Extensions& add_service(Role role, std::string name, const Arguments&... arguments) {
    additions_.services.push_back(
        {role, std::move(name), [... kept = arguments] { return std::make_unique<S>(kept...); }});
    return *this;
  }

  /// For tables whose `CustomOptimizer` has this name. Each table on each shard gets a copy of the
  /// rule, and runs it on that shard's loop. If it throws, that call fails.
  ///
  ///     add_optimizer("sign", [](const sw::RowUpdate& it) {
  ///       for (std::size_t i = 0; i < it.row.size(); ++i)
  ///         it.row[i] -= std::copysign(it.lr, it.gradient[i]);
  ///     });
  Extensions& add_optimizer(const std::string& name, UpdateRule rule) {
    additions_.optimizers[name] = std::move(rule);
    return *this;
  }

  /// Each node of that role runs its hooks on one thread of their own, in the order of the events.
  /// A hook may be slow, throw or make calls, but must not destroy its `Node`.
  ///
  ///     add_hook<sw::NodeLeft>(sw::Role::worker, [](const sw::NodeLeft& left) { ... });
  template <class E>
  Extensions& add_hook(Role role, std::type_identity_t<std::function<void(const E&)>> hook) {
    additions_.hooks.push_back(
        {role, Event(E{}).index(),
         [hook = std::move(hook)](const Event& event) { hook(std::get<E>(event)); }});
    return *this;
  }

  /// In place of standard error. Its own level counts, and not the `log_level` setting.
  Extensions& set_logger(std::shared_ptr<spdlog::logger> logger) {
    additions_.logger = std::move(logger);
    return *this;
  }

 private:
  friend class Runtime;

  detail::Additions additions_;
};

}  // namespace shardwire

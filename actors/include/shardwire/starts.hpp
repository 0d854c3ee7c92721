// Internal: forms of methods that do not block or do not copy, for the Python package.
#pragma once

#include <shardwire/worker.hpp>

namespace shardwire::detail {

template <class T>
struct Started {
  Rpc rpc;
  std::function<T()> value;  ///< Call only after `rpc` has succeeded. A load gives its state once.

  Result<T> wait() const {
    if (Status status = rpc.wait(); !status.ok()) return status;
    return value();
  }
};

/// Each function starts the call that the `Table` or `Worker` method of the same name waits for.
struct Starts {
  static Started<std::uint64_t> count(const Table& table, CallOptions options);
  static Rpc drop(const Table& table, CallOptions options);
  /// These two take over `state`, in place of a copy of `options.state`.
  static Rpc save(const Worker& worker, const std::filesystem::path& folder,
                  const SaveOptions& options, UserState state);
  static Status checkpoint(const Worker& worker, const std::filesystem::path& folder,
                           const SaveOptions& options, UserState state);
  static Started<Loaded> load(const Worker& worker, const std::filesystem::path& folder,
                              const LoadOptions& options);
  /// Takes part in a `call` that all workers make, such as "checkpoint", only to make it fail.
  static void fail_together(const Worker& worker, std::string_view call, const Status& cause);
};

}  // namespace shardwire::detail

// For the Python package, in which every call has a twin that does not block.
#pragma once

#include <shardwire/worker.hpp>

namespace shardwire::detail {

template <class T>
struct Started {
  Rpc rpc;
  std::function<T()> value;  ///< Once the call has ended well.

  Result<T> wait() const {
    if (Status status = rpc.wait(); !status.ok()) return status;
    return value();
  }
};

/// Each starts what the method of its name waits for.
struct Starts {
  static Started<std::uint64_t> count(const Table& table, CallOptions options);
  static Rpc drop(const Table& table, CallOptions options);
  static Started<Loaded> load(const Worker& worker, const std::filesystem::path& folder,
                              const LoadOptions& options);
};

}  // namespace shardwire::detail

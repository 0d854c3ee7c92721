#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "storage/memory/free_memory.hpp"

namespace shardwire {

/// Limits the memory that all tables of one server take, so that the kernel does not kill the
/// server. Thread-safe.
class MemoryLimit {
 public:
  using Measure = std::function<std::vector<FreeMemory>()>;

  /// Bytes that count against a limit until this is destroyed.
  class Claim {
   public:
    /// With no `limit`, the claim can always grow.
    explicit Claim(std::shared_ptr<MemoryLimit> limit) : limit_(std::move(limit)) {}
    Claim(Claim&& other) noexcept = default;
    Claim& operator=(Claim&& other) noexcept;
    ~Claim();

    /// Throws `out_of_memory`, unless the thread has a `MemoryReserve::Access`.
    void grow(std::size_t bytes);

   private:
    std::shared_ptr<MemoryLimit> limit_;
    std::uint64_t bytes_ = 0;
  };

  /// While it exists, its thread may claim half as much again as the limit, or half of the margin.
  /// A load needs that, because the same rows can take more memory when they are loaded again.
  class Overcommit {
   public:
    Overcommit();
    Overcommit(const Overcommit&) = delete;
    Overcommit& operator=(const Overcommit&) = delete;
    ~Overcommit();
  };

  /// If `max_bytes` is 0, the tables may grow while `measure` finds enough memory free. That also
  /// counts what other processes use. With no `measure` either, there is no limit.
  MemoryLimit(std::uint64_t max_bytes, Measure measure)
      : max_bytes_(max_bytes), measure_(std::move(measure)) {}

  /// Throws `out_of_memory` if so many bytes would not fit even with all claims given back.
  void check_capacity(std::uint64_t bytes);

 private:
  void check_room_for(std::size_t bytes);
  std::uint64_t measure_allowance(std::size_t needed_bytes) const;

  const std::uint64_t max_bytes_;
  const Measure measure_;
  std::mutex mutex_;
  std::uint64_t claimed_ = 0;
  std::uint64_t allowance_ = 0;  // What may be claimed before the next measurement.
};

}  // namespace shardwire

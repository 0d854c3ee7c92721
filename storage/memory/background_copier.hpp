#pragma once

#include <future>
#include <span>
#include <vector>

namespace shardwire {

/// Shares large amounts of copying between the caller and a second thread. The caller copies a
/// batch itself whenever that thread is still busy. A few megabytes never start the thread.
class BackgroundCopier {
 public:
  /// Nothing else may use `to`, or change `from`, until `finish` or the destructor has returned.
  void add(std::span<const std::byte> from, std::byte* to);
  /// Completes all copies. The destructor only waits for those that have begun.
  void finish();

 private:
  struct Copy {
    std::span<const std::byte> from;
    std::byte* to;
  };

  static void run(const std::vector<Copy>& copies);

  std::vector<Copy> batch_;
  std::size_t batch_bytes_ = 0;
  std::future<void> running_;
};

}  // namespace shardwire

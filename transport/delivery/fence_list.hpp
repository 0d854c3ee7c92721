#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

namespace shardwire {

/// The incarnations of the nodes that were most recently declared dead.
class FenceList {
 public:
  void add(std::uint64_t incarnation) {
    if (incarnations_.size() == max_size) incarnations_.pop_front();
    incarnations_.push_back(incarnation);
  }

  bool contains(std::uint64_t incarnation) const {
    return std::ranges::find(incarnations_, incarnation) != incarnations_.end();
  }

  auto begin() const { return incarnations_.begin(); }
  auto end() const { return incarnations_.end(); }

 private:
  // The most workers that a job can have. The cap bounds memory in a cluster that runs for years.
  static constexpr std::size_t max_size = 65'536;

  std::deque<std::uint64_t> incarnations_;
};

}  // namespace shardwire

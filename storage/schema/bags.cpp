#include "storage/schema/bags.hpp"

#include <algorithm>

#include "proto/failure.hpp"

namespace shardwire {

Status check_bags(const Bags& bags) {
  const auto& [keys, offsets, weights, pooling] = bags;
  if (pooling > Pooling::mean) return {Code::invalid_argument, "the pooling mode is unknown"};
  if (!weights.empty() && weights.size() != keys.size())
    return failure(Code::invalid_argument, "{} keys need as many weights, not {}", keys.size(),
                   weights.size());
  if (offsets.empty() ? keys.empty()
                      : offsets.front() == 0 && offsets.back() <= keys.size() &&
                            std::ranges::is_sorted(offsets))
    return {};
  return failure(Code::invalid_argument,
                 "the offsets must start at 0, never decrease, and not exceed the {} keys",
                 keys.size());
}

}  // namespace shardwire

#pragma once

#include <shardwire/bags.hpp>
#include <shardwire/status.hpp>

namespace shardwire {

/// Fails with `invalid_argument` unless the offsets and weights fit the keys.
Status check_bags(const Bags& bags);

}  // namespace shardwire

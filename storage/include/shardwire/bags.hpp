#pragma once

#include <shardwire/table_definition.hpp>

namespace shardwire {

enum class Pooling : std::uint8_t { sum, mean };

/// Groups of keys, as in PyTorch's EmbeddingBag. Each bag pools to one vector: the sum or mean of
/// its weighted rows, or zeros if it is empty. A call copies these arrays before it returns.
struct Bags {
  std::span<const Key> keys;
  /// Where each bag starts in `keys`, beginning with 0. The last bag extends to the end of `keys`.
  std::span<const std::uint64_t> offsets;
  std::span<const float> weights{};  ///< One per key, or empty.
  Pooling pooling = Pooling::sum;
};

}  // namespace shardwire

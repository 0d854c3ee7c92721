#pragma once

#include <shardwire/table_definition.hpp>

namespace shardwire {

/// Gives the same bits for the same seed on every machine.
void initialize_row(std::span<float> row, const Initializer& init, std::uint64_t seed);

}  // namespace shardwire

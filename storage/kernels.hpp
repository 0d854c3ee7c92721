// Arithmetic on batches of scattered rows, compiled for several instruction sets and chosen at
// run time. `values` is always one dense row for each scattered one.
#pragma once

#include <shardwire/table_definition.hpp>

#include <cstdint>
#include <span>

namespace shardwire {

struct ScatteredRows {
  std::span<float* const> at;
  std::size_t width = 0;
};

/// What an update brings besides its gradients.
struct Step {
  float learning_rate = 0;
  std::uint64_t number = 1;
};

/// How many floats of optimizer state a row of `dim` needs, and what they start as.
std::size_t state_width(const Optimizer& optimizer, std::size_t dim);
float initial_state(const Optimizer& optimizer);

void gather_rows(ScatteredRows rows, float* values);
void assign_rows(ScatteredRows rows, const float* values);
void add_to_rows(ScatteredRows rows, const float* values);
void optimize_rows(ScatteredRows rows, ScatteredRows states, const float* gradients,
                   const Optimizer& optimizer, Step step);

/// Gives the same bits for the same seed on every machine.
void initialize_row(std::span<float> row, const Initializer& init, std::uint64_t seed);

}  // namespace shardwire

// Arithmetic on batches of scattered rows, compiled for several instruction sets and chosen at
// run time. Every set gives the same bits, except for the sign and payload of a NaN. `values`
// always has one row for each scattered one.
#pragma once

#include <shardwire/table_definition.hpp>

#include <cstdint>
#include <span>

namespace shardwire {

struct ScatteredRows {
  std::span<float* const> at;
  std::size_t width = 0;
};

/// A batch's rows in the caller's buffer. They are contiguous from `first` or, with `slots`, row
/// `i` is `slots[i] - slots[0]` rows after `first`.
template <class Float>
struct BatchRows {
  Float* first = nullptr;
  const std::uint32_t* slots = nullptr;

  Float* row(std::size_t i, std::size_t width) const {
    return first + ((slots == nullptr ? i : slots[i] - slots[0]) * width);
  }
};

/// An update's parameters other than its gradients.
struct Step {
  float learning_rate = 0;
  std::uint64_t number = 1;
};

/// How many floats of optimizer state a row of `dim` needs, and what they start as.
std::size_t state_width(const Optimizer& optimizer, std::size_t dim);
float initial_state(const Optimizer& optimizer);

void gather_rows(ScatteredRows rows, BatchRows<float> values);
void assign_rows(ScatteredRows rows, BatchRows<const float> values);
void add_to_rows(ScatteredRows rows, BatchRows<const float> values);
/// `rule` is for a custom optimizer, and may throw.
void optimize_rows(ScatteredRows rows, ScatteredRows states, BatchRows<const float> gradients,
                   const Optimizer& optimizer, Step step, const UpdateRule& rule = nullptr);

double sum_of_squares(std::span<const float> values);
bool are_finite(std::span<const float> values);

/// Gives the same bits for the same seed on every machine.
void initialize_row(std::span<float> row, const Initializer& init, std::uint64_t seed);

}  // namespace shardwire

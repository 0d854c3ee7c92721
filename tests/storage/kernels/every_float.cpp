// Narrows all 2^32 floats to bfloat16, and a sample to float16, on each instruction set, and
// compares with scalar code that works another way. It is a program so that it can be optimised.
#include <fmt/core.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "storage/kernels/element_kernels.hpp"

namespace sw = shardwire;

namespace {

constexpr std::uint32_t block = 1U << 16U;

std::uint16_t nearest_bfloat16(std::uint32_t bits) {
  const auto upper = static_cast<std::uint16_t>(bits >> 16U);
  const std::uint32_t rest = bits & 0xffffU;
  if (std::isnan(std::bit_cast<float>(bits))) return upper | 0x40U;
  return rest > 0x8000 || (rest == 0x8000 && upper % 2 == 1) ? upper + 1 : upper;
}

__extension__ using Half = _Float16;

std::uint16_t nearest_float16(std::uint32_t bits) {
  const auto half = std::bit_cast<std::uint16_t>(static_cast<Half>(std::bit_cast<float>(bits)));
  return std::isnan(std::bit_cast<float>(bits)) ? (half & 0x8000U) | 0x7e00U : half;
}

/// Checks blocks of floats, each `stride` blocks after the last.
bool narrows_right(sw::Type type, std::uint32_t stride, auto nearest) {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  std::vector<float> floats(block);
  std::vector<std::uint16_t> expected(block);
  std::vector<std::uint16_t> got(block);
  for (std::uint32_t upper = 0; upper < block; upper += stride) {
    for (std::uint32_t i = 0; i < block; ++i) {
      floats[i] = std::bit_cast<float>((upper << 16U) | i);
      expected[i] = nearest((upper << 16U) | i);
    }
    for (const auto target : targets) {
      hwy::SetSupportedTargetsForTest(target);
      sw::narrow(type, floats.data(), got.data(), block);
      if (got == expected) continue;
      fmt::print("{} narrows a float from {:04x}0000 on wrongly\n", hwy::TargetName(target), upper);
      return false;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
  return true;
}

bool widens_right() {
  std::vector<std::uint16_t> halves(block);
  std::iota(halves.begin(), halves.end(), 0);
  std::vector<float> floats(block);
  sw::widen(sw::Type::float16, halves.data(), floats.data(), block);
  return std::ranges::equal(halves, floats, [](std::uint16_t half, float got) {
    const auto expected = static_cast<float>(std::bit_cast<Half>(half));
    return std::isnan(expected) ? std::isnan(got)
                                : std::bit_cast<int>(got) == std::bit_cast<int>(expected);
  });
}

}  // namespace

int main() try {
  const bool keeps_nan =
      std::isnan(static_cast<float>(sw::BFloat16(std::bit_cast<float>(0x7f800001))));
  return keeps_nan && widens_right() &&
                 narrows_right(sw::Type::bfloat16, 1,
                               [](auto bits) { return nearest_bfloat16(bits); }) &&
                 narrows_right(sw::Type::float16, 63, nearest_float16)
             ? 0
             : 1;
} catch (const std::exception&) {
  return 1;
}

#include "storage/kernels/bag_kernels.hpp"

#include <algorithm>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "storage/kernels/bag_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "storage/kernels/row_vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {
namespace {

/// Calls `visit(vector, factor, for_each_entry)` for each bag. In turn, `for_each_entry(work)`
/// calls `work(row, weight)` for that bag's entries, in order.
template <bool has_weights>
HWY_INLINE void each_bag(const Bagging& bags, std::size_t width, auto* rows, auto* vectors,
                         auto visit) {
  constexpr std::size_t bags_ahead = 8;
  constexpr std::size_t entries_ahead = 16;
  const std::size_t stride = bags.stride == 0 ? width : bags.stride;
  const std::size_t count = bags.ends.empty() ? bags.rows.size() : bags.ends.size();
  const std::size_t fetched_bytes = std::min(width * sizeof(float), 4 * cache_line_bytes);
  // Local copies stay in registers, although `visit` stores through pointers.
  const std::span<const std::uint32_t> indices = bags.rows;
  const float* const weights = bags.weights.data();
  for (std::size_t bag = 0, first = 0; bag < count; ++bag, vectors += stride) {
    const std::size_t end = bags.ends.empty() ? bag + 1 : bags.ends[bag];
    if (stride != width && bag + bags_ahead < count)
      prefetch_row(vectors + (bags_ahead * stride), fetched_bytes);
    visit(vectors, bags.factor_for(end - first), [&](auto work) HWY_ATTR {
      for (std::size_t entry = first; entry < end; ++entry) {
        if (entry + entries_ahead < indices.size())
          prefetch_row(rows + (indices[entry + entries_ahead] * width), fetched_bytes);
        work(rows + ((indices.empty() ? entry : indices[entry]) * width),
             has_weights ? weights[entry] : 1.0F);
      }
    });
    first = end;
  }
}

template <bool has_weights>
[[gnu::flatten]] void pool_bags(const Bagging& bags, std::size_t width, const float* rows,
                                float* vectors) {
  each_bag<has_weights>(
      bags, width, rows, vectors, [&](float* vector, float factor, auto for_each_entry) HWY_ATTR {
        each_block(width, [&](auto d, auto count, std::size_t at) HWY_ATTR {
          auto a = hn::Zero(d), b = a, c = a, e = a;  // NOLINT(readability-isolate-declaration)
          for_each_entry([&](const float* row, float weight) HWY_ATTR {
            each_of(d, count, a, b, c, e, [&](auto& sum, std::size_t offset) HWY_ATTR {
              const auto value = hn::LoadU(d, row + at + offset);
              sum = sum + (has_weights ? hn::Set(d, weight) * value : value);
            });
          });
          each_of(d, count, a, b, c, e, [&](auto& sum, std::size_t offset) HWY_ATTR {
            hn::StoreU(hn::Set(d, factor) * sum, d, vector + at + offset);
          });
        });
      });
}

template <bool has_weights>
[[gnu::flatten]] void spread_bags(const Bagging& bags, std::size_t width, const float* vectors,
                                  float* rows) {
  each_bag<has_weights>(
      bags, width, rows, vectors,
      [&](const float* vector, float factor, auto for_each_entry) HWY_ATTR {
        each_block(width, [&](auto d, auto count, std::size_t at) HWY_ATTR {
          auto a = hn::Zero(d), b = a, c = a, e = a;  // NOLINT(readability-isolate-declaration)
          each_of(d, count, a, b, c, e, [&](auto& value, std::size_t offset) HWY_ATTR {
            value = hn::Set(d, factor) * hn::LoadU(d, vector + at + offset);
          });
          for_each_entry([&](float* row, float weight) HWY_ATTR {
            each_of(d, count, a, b, c, e, [&](auto& value, std::size_t offset) HWY_ATTR {
              float* sum = row + at + offset;
              hn::StoreU(hn::LoadU(d, sum) + (has_weights ? hn::Set(d, weight) * value : value), d,
                         sum);
            });
          });
        });
      });
}

void pool(const Bagging& bags, std::size_t width, const float* rows, float* vectors) {
  (bags.weights.empty() ? pool_bags<false> : pool_bags<true>)(bags, width, rows, vectors);
}

void spread(const Bagging& bags, std::size_t width, const float* vectors, float* rows) {
  (bags.weights.empty() ? spread_bags<false> : spread_bags<true>)(bags, width, vectors, rows);
}

}  // namespace
}  // namespace shardwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardwire {

HWY_EXPORT(pool);
HWY_EXPORT(spread);

void pool_rows(const Bagging& bags, std::size_t width, const float* rows, float* vectors) {
  HWY_DYNAMIC_DISPATCH(pool)(bags, width, rows, vectors);
}

void spread_to_rows(const Bagging& bags, std::size_t width, const float* vectors, float* rows) {
  HWY_DYNAMIC_DISPATCH(spread)(bags, width, vectors, rows);
}

}  // namespace shardwire
#endif

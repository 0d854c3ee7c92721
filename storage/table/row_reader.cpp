#include "storage/table/row_reader.hpp"

#include <algorithm>
#include <array>

#include "proto/failure.hpp"
#include "storage/schema/bags.hpp"

namespace shardwire {
namespace {

constexpr std::size_t max_pooled_keys = std::size_t{1} << 30U;
constexpr std::size_t max_group_floats = std::size_t{1} << 16U;

}  // namespace

std::size_t RowReader::group_keys() const {
  return std::clamp<std::size_t>(max_group_floats / format_.width, 1, max_group_keys);
}

Status RowReader::pull(std::span<const Key> keys, std::span<float> rows,
                       std::span<std::uint8_t> found) const try {
  const std::size_t dim = format_.width;
  if (rows.size() != keys.size() * dim)
    fail(Code::invalid_argument, "{} keys of dim {} need {} floats, not {}", keys.size(), dim,
         keys.size() * dim, rows.size());
  if (!found.empty() && found.size() != keys.size())
    fail(Code::invalid_argument, "{} keys need as many found flags, not {}", keys.size(),
         found.size());
  std::array<std::byte*, max_group_keys> room;
  for (std::size_t first = 0; first < keys.size(); first += group_keys()) {
    const auto addresses = std::span(room).first(std::min(group_keys(), keys.size() - first));
    const auto hold = locate(keys.subspan(first, addresses.size()), addresses);
    widen_served({addresses, format_}, &rows[first * dim]);
    if (found.empty()) continue;
    std::ranges::transform(addresses, &found[first],
                           [none = zero_row()](const std::byte* row) { return row != none; });
  }
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

Status RowReader::pull_bags(const Bags& bags, std::span<float> vectors) const try {
  check_bags(bags).value();
  const std::size_t dim = format_.width;
  const std::size_t count = bags.offsets.size();
  if (bags.keys.size() > max_pooled_keys)
    fail(Code::invalid_argument, "{} keys are more than the {} that a call may have",
         bags.keys.size(), max_pooled_keys);
  if (vectors.size() != count * dim)
    fail(Code::invalid_argument, "{} bags of dim {} need {} floats, not {}", count, dim,
         count * dim, vectors.size());
  const auto end_of = [&](std::size_t bag) {
    return bag + 1 < count ? bags.offsets[bag + 1] : bags.keys.size();
  };
  const std::size_t most = group_keys();
  std::vector<std::uint32_t> ends;
  std::vector<std::byte*> addresses;
  for (std::size_t first = 0; first < count; first += ends.size()) {
    const std::size_t start = bags.offsets[first];
    ends.clear();
    do {
      ends.push_back(static_cast<std::uint32_t>(end_of(first + ends.size()) - start));
    } while (first + ends.size() < count && ends.size() < most &&
             end_of(first + ends.size()) - start <= most);
    addresses.resize(ends.back());
    const auto weights =
        bags.weights.empty() ? bags.weights : bags.weights.subspan(start, ends.back());
    const auto hold = locate(bags.keys.subspan(start, ends.back()), addresses);
    pool_served(
        {.ends = ends, .rows = {}, .weights = weights, .is_mean = bags.pooling == Pooling::mean},
        {addresses, format_}, &vectors[first * dim]);
  }
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire

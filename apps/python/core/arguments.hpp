// Converts arguments from the Python layer, which has already checked array types and layouts.
#pragma once

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "records.hpp"

namespace shardwire::python {

using Input = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::c_contig, nb::device::cpu>;

template <class T>
std::span<T> span_of(const auto& array) {
  return {static_cast<T*>(array.data()), array.nbytes() / sizeof(T)};
}

template <class T, class Array>
std::span<T> span_of(const std::optional<Array>& array) {
  return array ? span_of<T>(*array) : std::span<T>();
}

/// Keys, offsets, weights and the pooling's name. Without offsets, the batch is plain keys.
using BagArrays = std::tuple<Input, std::optional<Input>, std::optional<Input>, nb::str>;

inline Bags bags_of(const BagArrays& arrays) {
  const auto& [keys, offsets, weights, pooling] = arrays;
  return {span_of<const Key>(keys), span_of<const std::uint64_t>(offsets),
          span_of<const float>(weights), enum_from<Pooling>(pooling)};
}

using Seconds = std::optional<double>;
using Name = std::optional<nb::str>;

inline std::optional<std::chrono::milliseconds> timeout_of(Seconds seconds) {
  if (!seconds) return std::nullopt;
  if (std::isnan(*seconds) || *seconds < 0)
    throw nb::value_error("timeout must be 0 or more seconds");
  return std::chrono::milliseconds(std::llround(std::ceil(std::min(*seconds, 1e9) * 1000)));
}

inline CallOptions options_of(Seconds timeout) { return {timeout_of(timeout)}; }

inline WireOptions options_of(Seconds timeout, const Name& wire) {
  return {timeout_of(timeout), wire ? std::optional(enum_from<Wire>(*wire)) : std::nullopt};
}

inline PullOptions options_of(Seconds timeout, const Name& wire, bool create) {
  const WireOptions options = options_of(timeout, wire);
  return {.create = create, .timeout = options.timeout, .wire = options.wire};
}

using SettingTexts = std::map<std::string, std::string>;

inline Settings settings_of(const SettingTexts& texts) {
  Settings settings;
  for (const auto& [name, text] : texts) settings.set(name, text).value();
  return settings;
}

}  // namespace shardwire::python

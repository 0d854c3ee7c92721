#pragma once

#include <variant>

namespace shardwire {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

/// Calls the case that takes the variant's current alternative.
template <class Variant, class... Cases>
auto match(const Variant& variant, Cases... cases) {
  return std::visit(Overloaded<Cases...>{cases...}, variant);
}

}  // namespace shardwire

// Turns text ids into keys. The function is XXH3 (64 bits, seed 0) of the text's bytes, and never
// changes. docs/formats.md gives the odds that two ids get the same key.
#pragma once

#include <shardwire/table_definition.hpp>

#include <initializer_list>
#include <ranges>
#include <string_view>

namespace shardwire {

/// `text` should be UTF-8, to get the same key as in Python.
Key key_of(std::string_view text);

///     const std::vector<sw::Key> keys = sw::keys_of({"sku-1", "sku-2"});
template <std::ranges::input_range Texts = std::initializer_list<std::string_view>>
std::vector<Key> keys_of(Texts&& texts) {
  std::vector<Key> keys;
  if constexpr (std::ranges::sized_range<Texts>) keys.reserve(std::ranges::size(texts));
  for (const auto& text : texts) keys.push_back(key_of(text));
  return keys;
}

}  // namespace shardwire

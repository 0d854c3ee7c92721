// Reading environment variables. An empty one counts as not set.
#pragma once

#include <charconv>
#include <cstdlib>
#include <string>

#include "proto/failure.hpp"

namespace shardwire {

inline std::string env_text(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? "" : text;
}

inline bool is_set(const char* variable) { return !env_text(variable).empty(); }

/// Throws `Error` unless the variable holds a number in the range.
inline int env_number(const char* variable, int least, int most) {
  const std::string text = env_text(variable);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != 0 || number < least || number > most)
    fail(Code::invalid_argument, "{} is {:?}, but must be a number from {} to {}", variable, text,
         least, most);
  return number;
}

}  // namespace shardwire

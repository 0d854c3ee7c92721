#include "transport/http/bearer_token.hpp"

#include <openssl/crypto.h>
#include <strings.h>

#include <charconv>
#include <cstdint>
#include <string>

namespace shardwire {
namespace {

std::string_view without_outer_space(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(space) + 1 - first);
}

/// A percent sign that is not followed by two hexadecimal digits is kept as it is.
std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    std::uint8_t byte = 0;
    const bool is_escape = text.size() >= 3 && text.front() == '%' &&
                           std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr == &text[1] + 2;
    decoded += is_escape ? static_cast<char>(byte) : text.front();
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

bool equal_in_constant_time(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

bool has_bearer_token(std::string_view authorization, std::string_view token) {
  const std::string scheme(authorization.substr(0, authorization.find(' ')));
  const std::string_view given = without_outer_space(authorization.substr(scheme.size()));
  if (strcasecmp(scheme.c_str(), "Bearer") != 0 || given.empty()) return false;
  return equal_in_constant_time(given, without_outer_space(token)) ||
         equal_in_constant_time(percent_decoded(given), token);
}

}  // namespace shardwire

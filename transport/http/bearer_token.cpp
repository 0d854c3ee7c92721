#include "transport/http/bearer_token.hpp"

#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <openssl/crypto.h>

#include <charconv>
#include <cstdint>
#include <string>

namespace shardwire {
namespace {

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
  constexpr std::string_view scheme = "Bearer ";
  if (!boost::istarts_with(authorization, scheme)) return false;
  const std::string given = boost::trim_copy(std::string(authorization.substr(scheme.size())));
  if (given.empty()) return false;
  return equal_in_constant_time(given, boost::trim_copy(std::string(token))) ||
         equal_in_constant_time(percent_decoded(given), token);
}

}  // namespace shardwire

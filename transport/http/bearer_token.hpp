#pragma once

#include <string_view>

namespace shardwire {

/// Whether an Authorization header presents `token`, as it is or percent-encoded. HTTP drops white
/// space around a header's value, so the token without its outer white space counts too.
bool has_bearer_token(std::string_view authorization, std::string_view token);

}  // namespace shardwire

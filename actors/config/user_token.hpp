// The token of a job that a launcher starts on one host, when nobody has given it one. It lies in a
// file that only this user can read, so that other users of the host cannot join.
#pragma once

#include <shardwire/settings.hpp>

#include <filesystem>

namespace shardwire {

/// /tmp/shardwire-UID. It depends on no variable, so that all of the user's processes agree on it.
std::filesystem::path user_token_folder();

/// Makes the folder and the token if they are missing. Fails if other users could read or change
/// them.
Result<std::string> user_token(const std::filesystem::path& folder = user_token_folder());

/// A node that is started by hand with no token cannot know whether its scheduler has the user's.
/// Gives that token for a second try, if `refusal` says that the tokens differ. The settings must
/// be resolved.
std::optional<std::string> fallback_token(const Settings& settings, const Status& refusal);

}  // namespace shardwire

// The default token of a single-host job under a launcher. It is stored in a file that only this
// user can read, so that other users of the host cannot join the job.
#pragma once

#include <shardwire/settings.hpp>

#include <filesystem>
#include <vector>

namespace shardwire {

/// /tmp/shardwire-UID. It depends on no variable, so that all of the user's processes agree on it.
std::filesystem::path user_token_folder();

/// Creates the folder and the token if they are missing. Fails if other users can access them.
Result<std::string> user_token(const std::filesystem::path& folder = user_token_folder());

/// A node started by hand without a token cannot know whether its scheduler uses the per-user
/// token. Returns that token for a retry if `refusal` is a token mismatch. Takes resolved settings.
std::optional<std::string> fallback_token(const Settings& settings, const Status& refusal);

/// The job's token and then the read-only one, without those that are not set. A mirror dials with
/// the first.
std::vector<std::string> tokens_in(const Settings& settings);

}  // namespace shardwire

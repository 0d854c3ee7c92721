#include "actors/config/user_token.hpp"

#include <shardwire/broker/address.hpp>

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/rand.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>

#include "proto/failure.hpp"
#include "storage/memory/descriptor.hpp"

namespace shardwire {
namespace {

constexpr std::size_t token_bytes = 16;

Status check_private(const Descriptor& file, const std::filesystem::path& name) {
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0)
    return system_failure("cannot open " + name.string());
  if (status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0) return {};
  return failure(Code::refused, "other users have access to {}", name.string());
}

/// The file must be locked.
Result<std::string> read_or_make_token(const Descriptor& file, const std::filesystem::path& name) {
  std::string token(2 * token_bytes, '\0');
  if (pread(file.get(), token.data(), token.size(), 0) == std::ssize(token)) return token;
  std::array<unsigned char, token_bytes> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1)
    return Status(Code::system_error, "cannot get random bytes for a token");
  token = fmt::format("{:02x}", fmt::join(bytes, ""));
  if (pwrite(file.get(), token.data(), token.size(), 0) == std::ssize(token)) return token;
  return system_failure("cannot write " + name.string());
}

}  // namespace

std::filesystem::path user_token_folder() { return fmt::format("/tmp/shardwire-{}", geteuid()); }

Result<std::string> user_token(const std::filesystem::path& folder) {
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    return system_failure("cannot make " + folder.string());
  const Descriptor opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (Status status = check_private(opened, folder); !status.ok()) return status;

  const std::filesystem::path name = folder / "token";
  const Descriptor file(
      openat(opened.get(), "token", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (Status status = check_private(file, name); !status.ok()) return status;
  // All ranks of a job get here at once. The first to take the lock creates the token.
  while (flock(file.get(), LOCK_EX) != 0) {
    if (errno != EINTR) return system_failure("cannot lock " + name.string());
  }
  Result<std::string> token = read_or_make_token(file, name);
  flock(file.get(), LOCK_UN);  // A forked child may share the descriptor.
  return token;
}

std::optional<std::string> fallback_token(const Settings& settings, const Status& refusal) {
  if (refusal.code() != Code::refused || !settings.token->empty() ||
      !refusal.message().ends_with("the job tokens do not match"))
    return std::nullopt;
  const Result<Address> scheduler = parse_address(*settings.scheduler);
  if (!scheduler.ok() || scheduler.value().scheme != "tcp") return std::nullopt;
  const Result<std::string> token = user_token();
  return token.ok() ? std::optional(token.value()) : std::nullopt;
}

std::vector<std::string> tokens_in(const Settings& settings) {
  std::vector<std::string> tokens{*settings.token, *settings.read_token};
  std::erase(tokens, "");
  return tokens;
}

}  // namespace shardwire

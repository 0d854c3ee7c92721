#include "actors/config/user_token.hpp"

#include <future>

#include "tests/matchers.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

TEST(UserToken, AllWhoAskAtOnceGetTheSameAndAnotherFolderHasAnother) {
  const Scratch scratch;
  std::vector<std::future<std::string>> askers(8);
  for (auto& asker : askers)
    asker = std::async(std::launch::async, [&] { return user_token(scratch / "one").value(); });
  const std::string token = user_token(scratch / "one").value();
  for (auto& asker : askers) EXPECT_EQ(asker.get(), token);
  EXPECT_EQ(token.size(), 32);
  EXPECT_NE(user_token(scratch / "other").value(), token);
}

TEST(UserToken, OneThatOthersCanReachIsNotUsed) {
  using std::filesystem::perm_options;
  using std::filesystem::perms;
  const Scratch scratch;
  const std::string folder = scratch / "folder";
  ASSERT_TRUE(user_token(folder).ok());
  for (const std::string& path : {folder, folder + "/token"}) {
    std::filesystem::permissions(path, perms::others_read, perm_options::add);
    EXPECT_TRUE(fails(user_token(folder), Code::refused, "other users have access to " + path));
    std::filesystem::permissions(path, perms::others_read, perm_options::remove);
  }
  std::filesystem::create_directory_symlink(folder, scratch / "link");
  EXPECT_TRUE(fails(user_token(scratch / "link"), Code::system_error, "cannot open"));
}

}  // namespace
}  // namespace shardwire

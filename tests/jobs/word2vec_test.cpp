#include <fstream>
#include <random>
#include <sstream>

#include "tests/jobs/process.hpp"

namespace shardwire {
namespace {

namespace fs = std::filesystem;

/// Each line draws its words from one of 20 topics, whose words are "a0" to "a9" and so on.
std::string topical_text() {
  std::mt19937 random(std::mt19937::default_seed);
  std::string text;
  for (int line = 0; line < 3000; ++line) {
    const auto topic = static_cast<char>('a' + (random() % 20));
    for (int word = 0; word < 8; ++word) text += topic + std::to_string(random() % 10) + ' ';
    text += '\n';
  }
  return text;
}

struct Word2vec : testing::Test {
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  /// The command that trains on this text.
  std::string train(const std::string& text) const {
    std::ofstream(folder / "text", std::ios::binary) << text;
    return "word2vec " + (folder / "text").string() + " --dim 16 --output " + output.string();
  }

  std::string vectors() const {
    return (std::ostringstream() << std::ifstream(output).rdbuf()).str();
  }

  fs::path folder = fs::temp_directory_path() / ("word2vec-test-" + std::to_string(getpid()));
  fs::path output = folder / "vectors";
};

TEST_F(Word2vec, LearnsTheSameAloneAndAcrossProcesses) {
  std::vector<double> losses;
  for (const std::string launcher : {"", "shardwire run --servers 2 --workers 2 -- "}) {
    Process job(launcher + train(topical_text()) + " --epochs 30 --near C3");
    ASSERT_EQ(job.wait(), 0) << job.output();
    EXPECT_THAT(job.await("C3:"), testing::MatchesRegex("( c[0-9]){8}"));
    const std::string last_epoch = job.await("epoch 30/30");
    losses.push_back(std::stod(last_epoch.substr(last_epoch.rfind(' '))));
    const std::string written = vectors();
    EXPECT_THAT(written.substr(0, written.find('\n', 10)),
                testing::MatchesRegex("200 16\n[a-t][0-9]( -?[0-9.]+){16}"));
    EXPECT_EQ(std::ranges::count(written, '\n'), 201);
  }
  EXPECT_NEAR(losses[1] / losses[0], 1, 0.03);
}

TEST_F(Word2vec, LearnsTheSameInBf16) {
  const auto last_loss = [&](const std::string& flags) {
    Process job(train(topical_text()) + " --epochs 30" + flags);
    EXPECT_EQ(job.wait(), 0) << job.output();
    const std::string last_epoch = job.await("epoch 30/30");
    return std::stod(last_epoch.substr(last_epoch.rfind(' ')));
  };
  EXPECT_NEAR(last_loss(" --bf16") / last_loss(""), 1, 0.01);
}

TEST_F(Word2vec, LearnsOverRdmaAlone) {
  Process job("shardwire run --servers 2 --workers 2 --transport rdma --log-level info -- " +
              train(topical_text()) + " --epochs 10 --near C3");
  ASSERT_EQ(job.wait(), 0) << job.output();
  EXPECT_THAT(job.await("C3:"), testing::MatchesRegex("( c[0-9]){8}"));
  for (const std::string node : {"server 0", "server 1", "worker 0", "worker 1"}) {
    EXPECT_THAT(job.output(), testing::ContainsRegex(node + "[^\n]* rdma carried [1-9]"));
  }
  EXPECT_THAT(job.output(), testing::Not(testing::ContainsRegex("(tcp|shm) carried")));
}

TEST_F(Word2vec, ATextSavedOnWindowsGivesTheSameVectors) {
  const std::string text = topical_text();
  std::string with_mark = "\xef\xbb\xbf";
  std::string utf16 = "\xff\xfe";
  for (const char c : text) {
    with_mark += c == '\n' ? "\r\n" : std::string(1, static_cast<char>(std::toupper(c)));
    utf16 += {c, '\0'};
  }
  std::vector<std::string> results;
  for (const std::string& variant : {text, with_mark, utf16}) {
    ASSERT_TRUE(exits(train(variant) + " --epochs 1", 0, "wrote 200 vectors"));
    results.push_back(vectors());
  }
  EXPECT_TRUE(results[1] == results[0] && results[2] == results[0]);
}

TEST_F(Word2vec, BadInputIsNamedAndWritesNothing) {
  EXPECT_TRUE(exits("word2vec /no/such/text", 1, "/no/such/text: No such file"));
  EXPECT_TRUE(exits("word2vec " + folder.string(), 1, "Is a directory"));
  EXPECT_TRUE(exits(train(""), 1, "text has no words"));
  EXPECT_TRUE(exits(train("too few words\n"), 1, "text is too short"));
  EXPECT_TRUE(exits(train("fine\ncaf\xe9 au lait\n"), 1, "line 2 of"));
  EXPECT_TRUE(exits(train(topical_text()) + " --lr -1", 1, "learning rate is -1"));
  EXPECT_FALSE(fs::exists(output));
  output = folder / "missing" / "vectors";
  EXPECT_TRUE(exits(train(topical_text()), 1, "cannot write " + output.string()));
}

}  // namespace
}  // namespace shardwire

#include <shardwire/byte_stream.hpp>

#include <numeric>

#include "tests/matchers.hpp"
#include "tests/scratch.hpp"

namespace shardwire {
namespace {

struct ByteStream : testing::Test {
  ByteStream() {
    std::iota(weights.begin(), weights.end(), 0.0F);
    WriteStream out(77);
    out.write('x');
    out.write_array<float>(weights);
    append(out.drain());
    out.write_array<char>({});
    out.write(2.5);
    append(out.finish());
  }

  void append(const Bytes& bytes) { stored.append(bytes.as<const char>().data(), bytes.size()); }

  static Status read_all(const std::string& bytes) try {
    ReadStream in = ReadStream::open(copy_of(std::as_bytes(std::span(bytes)))).value();
    in.read<char>().value();
    in.read_array<float>().value();
    in.read_array<char>().value();
    return in.read<double>().status();
  } catch (const Error& error) {
    return error.status();
  }

  std::vector<float> weights = std::vector<float>(2501);
  std::string stored;
  Scratch scratch;
};

TEST_F(ByteStream, AnArrayIsAViewOfTheMapping) {
  write_file(scratch / "f", "8 bytes." + stored);
  const Bytes mapping = map_file(scratch / "f", 8).value();
  ReadStream in = ReadStream::open(mapping).value();
  EXPECT_EQ(in.id(), 77);
  EXPECT_EQ(in.read<char>().value(), 'x');
  const View<const float> array = in.read_array<float>().value();
  EXPECT_EQ(array.resource(), mapping.resource());
  EXPECT_TRUE(std::ranges::equal(array.span(), weights));
  EXPECT_TRUE(in.read_array<char>().value().empty());
  EXPECT_EQ(in.read<double>().value(), 2.5);
  EXPECT_TRUE(fails(in.read<char>(), Code::damaged, "no 1 values"));
  EXPECT_TRUE(fails(in.array_at<float>(16, -1), Code::damaged));
  EXPECT_TRUE(fails(in.array_at<float>(18, 1), Code::damaged));
  EXPECT_TRUE(fails(ReadStream::open(map_file(scratch / "f", 3).value()), Code::invalid_argument));
}

TEST_F(ByteStream, EveryFlippedByteAndEveryCutIsNoticed) {
  ASSERT_TRUE(succeeds(read_all(stored)));
  for (std::size_t at = 0; at < stored.size(); ++at) {
    std::string flipped = stored;
    flipped[at] ^= 0x10;
    ASSERT_TRUE(fails(read_all(flipped), at / 8 == 1 ? Code::unsupported : Code::damaged)) << at;
    ASSERT_TRUE(fails(read_all(stored.substr(0, at)), Code::damaged)) << at;
  }
}

TEST_F(ByteStream, APageIsVerifiedOnlyWhenItIsUsed) {
  stored[5000] ^= 1;
  ReadStream in = ReadStream::open(copy_of(std::as_bytes(std::span(stored)))).value();
  EXPECT_TRUE(succeeds(in.read<char>()));
  EXPECT_TRUE(succeeds(in.array_at<float>(8192, 10)));
  EXPECT_TRUE(fails(in.verify(), Code::damaged, "page at byte 4096"));
}

TEST_F(ByteStream, AFileThatShrinksUnderItsMappingGivesAnErrorAndNoSignal) {
  write_file(scratch / "f", stored);
  const ReadStream in = ReadStream::open(map_file(scratch / "f").value()).value();
  std::filesystem::resize_file(scratch / "f", 10);
  EXPECT_TRUE(fails(in.verify(), Code::system_error, "shrunk"));
}

}  // namespace
}  // namespace shardwire

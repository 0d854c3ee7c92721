#include "storage/memory/borrowed.hpp"
#include "tests/matchers.hpp"
#include "transport/frame_reader.hpp"
#include "transport/frame_writer.hpp"

namespace shardwire {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

std::string text_of(const Bytes& bytes) { return {bytes.as<const char>().data(), bytes.size()}; }

Frame make_reply(std::uint64_t loan, std::string_view first, std::string_view last) {
  Frame frame{.parts = {copy_of(bytes_of(first)), {}, copy_of(bytes_of(last))}};
  frame.header.set_is_reply(true);
  frame.header.set_loan(loan);
  return frame;
}

std::string encode(const Frame& frame) {
  FrameWriter writer;
  writer.push(frame);
  std::array<iovec, 8> room{};
  std::string stream;
  for (const iovec& piece : writer.peek(room))
    stream.append(static_cast<char*>(piece.iov_base), piece.iov_len);
  return stream;
}

struct Frames : testing::Test {
  Loans loans;
  std::vector<Frame> frames;
  FrameReader reader{loans, [this](Frame&& frame) {
                       frames.push_back(std::move(frame));
                       return true;
                     }};
};

TEST_F(Frames, HaveTheDocumentedLayout) {
  using namespace std::string_literals;
  EXPECT_EQ(encode(make_reply(7, "ab", "c")),
            "\4\0\0\0\2\0\0\0\0\0\0\0\1\0\0\0"s + "\x18\x01\x20\x07" + "abc");
}

TEST_F(Frames, SurviveBeingCutAnywhere) {
  reader.trust();
  const std::string stream = encode(make_reply(1, "rows", "flags")) + encode({});
  for (std::size_t cut = 0; cut <= stream.size(); ++cut) {
    frames.clear();
    reader.feed(bytes_of(stream).first(cut)).value();
    reader.feed(bytes_of(stream).subspan(cut)).value();
    ASSERT_EQ(frames.size(), 2);
    EXPECT_EQ(frames[0].header.loan(), 1);
    EXPECT_EQ(text_of(frames[0].parts[0]) + text_of(frames[0].parts[2]), "rowsflags");
    EXPECT_EQ(frames[1].header.ByteSizeLong() + frames[1].payload_bytes(), 0);
  }
}

TEST_F(Frames, ARevokedLoanIsLeftHalfFilled) {
  reader.trust();
  std::string buffer = "....";
  loans.lend(1, borrow_output(std::as_writable_bytes(std::span(buffer))));
  const std::string stream = encode(make_reply(1, "rows", ""));
  reader.feed(bytes_of(stream).first(stream.size() - 2)).value();
  loans.revoke(1);
  reader.feed(bytes_of(stream).last(2)).value();
  EXPECT_EQ(buffer, "ro..");
  EXPECT_EQ(frames.size(), 1);
}

TEST_F(Frames, AStrangerMaySendNoPayload) {
  EXPECT_TRUE(fails(reader.feed(bytes_of(encode(make_reply(0, "x", "")))), Code::protocol_error));
}

TEST_F(Frames, NobodyMaySendTooMuch) {
  reader.trust();
  EXPECT_TRUE(
      fails(reader.feed(bytes_of("GET / HTTP/1.1\r\n\r\n")), Code::protocol_error, "limit"));
}

}  // namespace
}  // namespace shardwire

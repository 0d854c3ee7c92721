#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "storage/memory/segment_pool.hpp"
#include "storage/memory/shareable_pages.hpp"
#include "tests/matchers.hpp"

namespace shardwire {
namespace {

using testing::Each;

constexpr std::size_t size = 100'000;

std::vector<std::byte> contents(const MutableBytes& bytes) {
  return {bytes.data(), bytes.data() + bytes.size()};
}

/// Forbids new segments while it lives.
class FileSizeLimit {
 public:
  FileSizeLimit() {
    getrlimit(RLIMIT_FSIZE, &old_);
    const rlimit low{1000, old_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &low);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &old_); }

 private:
  rlimit old_{};
};

TEST(Segment, NobodyCanCutItShort) {
  const auto segment = Segment::create(size).value();
  EXPECT_NE(ftruncate(segment->file().get(), 1), 0);

  Descriptor unsealed(memfd_create("test", 0));
  ASSERT_EQ(ftruncate(unsealed.get(), size), 0);
  EXPECT_TRUE(fails(Segment::open(std::move(unsealed)).status(), Code::protocol_error, "sealed"));
}

TEST(Segment, APoolReusesAllButSpoiledOnesAndKeepsToItsLimit) {
  const SegmentPool pool(std::size_t{256} << 10U);
  const std::uint64_t first = Segment::of(pool.take(size))->id();
  MutableBytes again = pool.take(size);
  EXPECT_EQ(Segment::of(again)->id(), first);
  Segment::of(again)->mark_unreusable();
  again = {};

  const MutableBytes one = pool.take(size);
  EXPECT_NE(Segment::of(one)->id(), first);
  const MutableBytes two = pool.take(size);
  EXPECT_EQ(two.size(), size);
  EXPECT_TRUE(pool.take(size).empty());
}

TEST(ShareablePages, PartWaysWithABorrowerEvenIfNoSegmentCanBeHad) {
  for (const bool starved : {false, true}) {
    ShareablePages pages(size, true);
    const MutableBytes lent = pages.lendable();
    std::ranges::fill(lent.span(), std::byte{1});
    {
      std::optional<FileSizeLimit> limit;
      if (starved) limit.emplace();
      pages.take_back();
    }
    EXPECT_EQ(pages.lendable().empty(), starved);
    std::ranges::fill(lent.span(), std::byte{2});
    EXPECT_THAT(contents(pages.own()), Each(std::byte{1}));
    std::ranges::fill(pages.own().span(), std::byte{3});
    EXPECT_THAT(contents(lent), Each(std::byte{2}));
  }
}

TEST(ShareablePages, StayWhereTheyAreIfNobodyHasThem) {
  ShareablePages pages(size, true);
  const std::uint64_t before = Segment::of(pages.lendable())->id();
  pages.take_back();
  EXPECT_EQ(Segment::of(pages.lendable())->id(), before);
}

}  // namespace
}  // namespace shardwire

#include <shardwire/resource.hpp>

#include <gmock/gmock.h>

#include <numeric>

namespace shardwire {
namespace {

using testing::ElementsAre;

std::vector<int> contents(const View<const int>& view) {
  return {view.data(), view.data() + view.size()};
}

TEST(View, ASliceKeepsItsResourceAlive) {
  View<int> all = allocate<int>(100);
  std::iota(all.data(), all.data() + all.size(), 0);
  const View<const int> slice = all.slice(40, 10).slice(2, 3);
  all = {};
  EXPECT_THAT(contents(slice), ElementsAre(42, 43, 44));
}

TEST(View, BorrowedInputIsCopiedWhenGivenBack) {
  std::vector<int> mine{1, 2, 3};
  Bytes borrowed = borrow_input(std::as_bytes(std::span(mine)));
  const View<const int> queued = borrowed.as<const int>().slice(1, 2);
  EXPECT_EQ(queued.data(), &mine[1]);
  borrowed.give_back();
  mine.assign(3, 0);
  EXPECT_THAT(contents(queued), ElementsAre(2, 3));
}

TEST(View, BorrowedOutputIsNotWrittenOnceGivenBack) {
  std::vector<int> mine{0, 0};
  MutableBytes borrowed = borrow_output(std::as_writable_bytes(std::span(mine)));
  const View<int> landing = borrowed.as<int>();
  landing.span()[0] = 1;
  borrowed.give_back();
  landing.span()[1] = 2;
  EXPECT_THAT(mine, ElementsAre(1, 0));
}

}  // namespace
}  // namespace shardwire

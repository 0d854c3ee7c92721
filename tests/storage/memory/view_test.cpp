#include <unistd.h>

#include <numeric>

#include "storage/memory/borrowed.hpp"
#include "tests/matchers.hpp"
#include "tests/scratch.hpp"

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

template <class V>
concept GivesAWayToWrite =
    requires(V view) { view.data()[0] = {}; } || requires(V view) { view.template as<int>(); } ||
    requires(V view) { view.template span_of<int>(); } ||
    requires(V view) { view.resource()->bytes()[0] = {}; } ||
    std::is_constructible_v<MutableBytes, V>;
static_assert(GivesAWayToWrite<decltype(map_file_to_write("", 0, 0).value())>);
static_assert(!GivesAWayToWrite<decltype(map_file("").value())>);

TEST(View, FollowsAHeapThatGrows) {
  const auto heap = std::make_shared<GrowingHeap>();
  heap->grow_by(2 * sizeof(int));
  const View<int> early(heap);
  early.span()[0] = 7;
  heap->grow_by(1U << 20U);
  early.span()[1] = 8;
  EXPECT_THAT(contents(View<const int>(heap).slice(0, 2)), ElementsAre(7, 8));
  EXPECT_EQ(early.size(), 2);
  EXPECT_THROW(heap->grow_by(-1), std::bad_alloc);
  EXPECT_THROW(allocate<float>((1ULL << 62U) + 1), std::bad_alloc);
  EXPECT_THROW(map_pages(-1), std::bad_alloc);
}

TEST(View, MapsAFileFromAnyOffset) {
  const Scratch scratch;
  const auto text = [&](std::uint64_t offset, std::optional<std::size_t> count) {
    const View<const char> view = map_file(scratch / "f", offset, count).value().as<const char>();
    return std::string(view.data(), view.size());
  };
  EXPECT_TRUE(fails(map_file(scratch / "f"), Code::not_found, "/f"));
  std::ranges::copy(std::string_view("across"),
                    map_file_to_write(scratch / "f", 4093, 6).value().as<char>().data());
  EXPECT_EQ(text(4093, {}), "across");
  EXPECT_EQ(text(4095, 3), "ros");
  EXPECT_EQ(text(4099, {}), "");
  EXPECT_TRUE(fails(map_file(scratch / "f", 4095, 5), Code::invalid_argument, "has 4099 bytes"));
  EXPECT_TRUE(fails(map_file(scratch / "f", -1, 2), Code::invalid_argument, "has 4099 bytes"));
  EXPECT_TRUE(fails(map_file(scratch / ""), Code::invalid_argument, "not a plain file"));
  EXPECT_TRUE(fails(map_file_to_write(scratch / "no/f", 0, 1), Code::system_error, "no/f"));
}

TEST(View, TwoMappingsOfSharedMemorySeeEachOther) {
  const SharedMemory memory = create_shared_memory(100).value();
  const View<int> other = map_shared_memory(memory.descriptor).value().as<int>();
  other.span()[24] = 5;
  EXPECT_NE(other.data(), memory.bytes.as<int>().data());
  EXPECT_EQ(memory.bytes.as<int>().span()[24], 5);
  EXPECT_TRUE(fails(map_shared_memory(STDERR_FILENO), Code::invalid_argument, "descriptor 2"));
  EXPECT_TRUE(fails(create_shared_memory(0), Code::invalid_argument, "not 0"));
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

#include "store.hpp"

#include <shardwire/testing/gtest.hpp>

namespace vector_store {
namespace {

TEST(Store, APushWhoseReplyIsLostIsAppliedOnce) {
  sw::TestJob job({.servers = 2, .extensions = extensions()});
  const Store store(job.worker(0));
  const sw::Rpc push = store.push({1, 2, 3, 4}, {{1}, {2, 2}, {}, {4}});
  sw::TestJob::drop(job.expect("server 0", "worker 0", &sw::wire::Header::has_service_reply));
  push.wait().value();
  EXPECT_EQ(store.push_pull({4, 1}, {{1, 1}, {1}}), (Store::Vectors{{5, 1}, {2}}));
  EXPECT_EQ(store.pull({3, 9, 2}), (Store::Vectors{{}, {}, {2, 2}}));
}

}  // namespace
}  // namespace vector_store

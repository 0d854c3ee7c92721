/// The harness for GoogleTest.
#pragma once

#include <shardwire/testing/harness.hpp>

#include <gtest/gtest.h>

#include <exception>
#include <iostream>

namespace shardwire {

/// Prints the seed and the trace if the test fails while it lives.
class TestJob : public Harness {
 public:
  using Harness::Harness;
  TestJob(const TestJob&) = delete;
  TestJob& operator=(const TestJob&) = delete;
  ~TestJob() {
    if (::testing::Test::HasFailure() || std::uncaught_exceptions() > 0) std::cerr << trace();
  }
};

}  // namespace shardwire

#pragma once

#include <shardwire/testing/harness.hpp>

#include <gtest/gtest.h>

#include <exception>
#include <iostream>

namespace shardwire {

/// A `Harness` for GoogleTest. Its destructor prints the seed and trace if the test has failed.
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

#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

namespace shardwire {

/// What the nodes of this process log while `work` runs. Their `log_level` must be "warn".
inline std::string warnings_during(const std::function<void()>& work) {
  testing::internal::CaptureStderr();
  try {
    work();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  return testing::internal::GetCapturedStderr();
}

}  // namespace shardwire

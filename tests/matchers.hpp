#pragma once

#include <shardwire/status.hpp>

#include <gmock/gmock.h>

namespace shardwire {

inline Status status_of(const Status& status) { return status; }

template <class T>
Status status_of(const Result<T>& result) {
  return result.status();
}

inline ::testing::AssertionResult succeeds(const auto& outcome) {
  const Status status = status_of(outcome);
  return ::testing::AssertionResult(status.ok()) << status;
}

/// Checks that `outcome` has this code, and that its message contains `text`.
inline ::testing::AssertionResult fails(const auto& outcome, Code code,
                                        std::string_view text = "") {
  const Status status = status_of(outcome);
  return ::testing::AssertionResult(status.code() == code &&
                                    status.message().find(text) != std::string::npos)
         << status;
}

}  // namespace shardwire

// Creating failure statuses, and converting them to and from their wire form.
#pragma once

#include <shardwire/status.hpp>

#include <fmt/core.h>

#include <cerrno>
#include <exception>
#include <string_view>

namespace shardwire {

namespace wire {
class Failure;
}

/// A status with a formatted message. Format users' text with `{:?}`, which quotes and escapes it.
template <class... Args>
Status failure(Code code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

/// Throws `failure(...)` as an `Error`.
template <class... Args>
[[noreturn]] void fail(Code code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(failure(code, format, std::forward<Args>(args)...));
}

/// The same failure, with "CONTEXT: " before its message.
Status within(std::string_view context, const Status& status);

/// A `system_error` or `out_of_memory` whose message is `what` and the text of an `errno` value.
Status system_failure(std::string_view what, int error = errno);

/// Converts an exception to a status, at the library's boundary.
Status failure_from(const std::exception& error);

/// Runs `work`, and converts any exception from it.
Status status_of_running(const auto& work) try {
  work();
  return {};
} catch (const std::exception& error) {
  return failure_from(error);
}

wire::Failure to_wire(const Status& status);
Status from_wire(const wire::Failure& message);

}  // namespace shardwire

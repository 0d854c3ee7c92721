#include "proto/failure.hpp"

#include <shardwire/wire.pb.h>

#include <sys/resource.h>

#include <new>
#include <system_error>

namespace shardwire {
namespace {

std::string advice_on_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return fmt::format("; this process has used its {} file descriptors, so raise `ulimit -n`",
                     limit.rlim_cur);
}

}  // namespace

Status within(std::string_view context, const Status& status) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, status.message()),
          status.may_have_applied()};
}

Status system_failure(std::string_view what, int error) {
  return failure(error == ENOMEM ? Code::out_of_memory : Code::system_error, "{}: {}{}", what,
                 std::system_category().message(error),
                 error == EMFILE ? advice_on_descriptors() : "");
}

Status failure_from(const std::exception& error) {
  if (const auto* ours = dynamic_cast<const Error*>(&error)) return ours->status();
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return {Code::out_of_memory, "out of memory"};
  }
  // This is how std::thread reports that there is no room for its stack.
  if (const auto* system = dynamic_cast<const std::system_error*>(&error);
      system != nullptr && system->code() == std::errc::resource_unavailable_try_again) {
    return {Code::out_of_memory,
            "cannot start a thread: out of memory, or at the limit on threads"};
  }
  // Detect EMFILE by its text, because Asio's exceptions are not std::system_error.
  std::string text = error.what();
  const std::string shortage = std::system_category().message(EMFILE);
  if (text.find(shortage) != std::string::npos) text += advice_on_descriptors();
  return {Code::system_error, std::move(text)};
}

wire::Failure to_wire(const Status& status) {
  wire::Failure message;
  message.set_code(static_cast<std::int32_t>(status.code()));
  message.set_message(status.message());
  message.set_may_have_applied(status.may_have_applied());
  return message;
}

Status from_wire(const wire::Failure& message) {
  const auto code = static_cast<Code>(message.code());
  return {code > Code::ok ? code : Code::protocol_error, message.message(),
          message.may_have_applied()};
}

}  // namespace shardwire

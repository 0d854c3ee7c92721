#include "transport/descriptor_watch.hpp"

#include <sys/eventfd.h>

#include "proto/failure.hpp"
#include "storage/memory/descriptor.hpp"

namespace shardwire {
namespace {

/// Returns EMFILE or ENFILE if no file descriptor can be opened, and otherwise 0.
int descriptor_shortage() {
  const Descriptor trial(eventfd(0, EFD_CLOEXEC));
  return !trial && (errno == EMFILE || errno == ENFILE) ? errno : 0;
}

}  // namespace

Status with_descriptor_shortage(const Status& cause) {
  const bool is_vague = cause.code() == Code::unreachable || cause.code() == Code::system_error;
  const int error = is_vague ? descriptor_shortage() : 0;
  if (error == 0 || cause.message().find("ulimit -n") != std::string::npos) return cause;
  return {cause.code(), system_failure(cause.message(), error).message()};
}

void DescriptorWatch::check_descriptors(Time now, std::string_view consequence) {
  if (!log_ || now < quiet_until_) return;
  if (const int error = descriptor_shortage(); error != 0) {
    quiet_until_ = now + std::chrono::minutes(1);
    log_(system_failure(consequence, error).message());
  }
}

}  // namespace shardwire

#include <shardwire/status.hpp>

#include <array>
#include <ostream>

namespace shardwire {

std::string_view to_string(Code code) {
  // Indexed by code. A new code needs a name here.
  static constexpr std::array names{"pending",          "ok",
                                    "invalid_argument", "not_found",
                                    "conflict",         "busy",
                                    "cancelled",        "timed_out",
                                    "unreachable",      "refused",
                                    "closed",           "would_deadlock",
                                    "wrong_shard",      "limit_reached",
                                    "out_of_memory",    "system_error",
                                    "protocol_error",   "data_lost",
                                    "damaged",          "unsupported",
                                    "service_error"};
  static_assert(names.size() == static_cast<std::size_t>(Code::service_error) + 1);
  const auto index = static_cast<std::size_t>(code);
  return index < names.size() ? names[index] : "unknown";
}

void Status::value() const {
  if (!ok()) throw Error(*this);
}

std::string to_string(const Status& status) {
  std::string text(to_string(status.code()));
  if (!status.ok()) text += ": " + status.message();
  if (status.may_have_applied()) text += " (it may have been applied)";
  return text;
}

std::ostream& operator<<(std::ostream& out, const Status& status) {
  return out << to_string(status);
}

}  // namespace shardwire

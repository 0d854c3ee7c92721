#include <shardwire/status.hpp>

#include <array>
#include <ostream>

namespace shardwire {
namespace {

/// The compiler prints an enumerator as "Code::ok", and any other value as "(Code)99".
template <Code code>
consteval bool is_enumerator() {
  return std::string_view(__PRETTY_FUNCTION__).find("Code::") != std::string_view::npos;
}

}  // namespace

std::string_view to_string(Code code) {
  // Indexed by code.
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
  static_assert(is_enumerator<Code{names.size() - 1}>() && !is_enumerator<Code{names.size()}>(),
                "every Code needs a name");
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

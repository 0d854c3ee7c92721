#include <shardwire/status.hpp>

#include <ostream>

namespace shardwire {

std::string_view to_string(Code code) {
  switch (code) {
    case Code::pending:
      return "pending";
    case Code::ok:
      return "ok";
    case Code::invalid_argument:
      return "invalid_argument";
    case Code::not_found:
      return "not_found";
    case Code::conflict:
      return "conflict";
    case Code::busy:
      return "busy";
    case Code::cancelled:
      return "cancelled";
    case Code::timed_out:
      return "timed_out";
    case Code::unreachable:
      return "unreachable";
    case Code::refused:
      return "refused";
    case Code::closed:
      return "closed";
    case Code::would_deadlock:
      return "would_deadlock";
    case Code::wrong_shard:
      return "wrong_shard";
    case Code::limit_reached:
      return "limit_reached";
    case Code::out_of_memory:
      return "out_of_memory";
    case Code::system_error:
      return "system_error";
    case Code::protocol_error:
      return "protocol_error";
    case Code::data_lost:
      return "data_lost";
    case Code::damaged:
      return "damaged";
    case Code::unsupported:
      return "unsupported";
    case Code::service_error:
      return "service_error";
  }
  return "unknown";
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

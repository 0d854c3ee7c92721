#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace shardwire {

/// How a call ended. Status words hold these numbers, so they never change.
enum class Code : std::int32_t {
  pending = 0,           ///< The call has not ended. Appears only in status words.
  ok = 1,                ///< The call succeeded.
  invalid_argument = 2,  ///< An argument or a setting is wrong. Nothing was done.
  not_found = 3,         ///< No such table, call or checkpoint.
  conflict = 4,          ///< Two callers disagree, for example on a table's definition.
  busy = 5,              ///< The slots are in use, or too much is in flight to proceed now.
  cancelled = 6,         ///< A caller gave up.
  timed_out = 7,         ///< The deadline passed.
  unreachable = 8,       ///< A node that the call needs has died, has left or cannot be reached.
  refused = 9,           ///< Another node refused to admit this node.
  closed = 10,           ///< The worker has left its job.
  would_deadlock = 11,   ///< A continuation tried to block the loop that runs it.
  wrong_shard = 12,      ///< The request was routed by a stale cluster membership.
  limit_reached = 13,    ///< A table or the job has reached a size limit.
  out_of_memory = 14,    ///< Memory ran out, here or on the node named.
  system_error = 15,     ///< An operating system call failed.
  protocol_error = 16,   ///< A peer sent an invalid message.
  data_lost = 17,        ///< A dead server's rows are lost. Load a checkpoint, or accept that.
  damaged = 18,          ///< Stored data is truncated, corrupt or missing.
  unsupported = 19,      ///< Stored data is of a newer format.
  service_error = 20,    ///< A service or a custom optimizer threw, or gave an invalid answer.
};

/// The enumerator's name, such as "timed_out".
std::string_view to_string(Code code);

/// Success, or a failure with a human-readable message that names its cause.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Code code, std::string message, bool may_have_applied = false)
      : code_(code), may_have_applied_(may_have_applied), message_(std::move(message)) {}

  bool ok() const { return code_ == Code::ok; }
  Code code() const { return code_; }
  const std::string& message() const { return message_; }

  /// For a failed write, save or load: false if it certainly changed nothing. If true, some or all
  /// of a write's rows may change, once, before the worker's next acknowledged write to them.
  bool may_have_applied() const { return may_have_applied_; }

  /// Throws `Error` unless ok.
  void value() const;

 private:
  Code code_ = Code::ok;
  bool may_have_applied_ = false;
  std::string message_;
};

/// "ok", or the code and the message.
std::string to_string(const Status& status);
std::ostream& operator<<(std::ostream& out, const Status& status);

/// What `value()` throws on a failure. The library reports failures in no other exception.
class Error : public std::runtime_error {
 public:
  explicit Error(Status status)
      : std::runtime_error(to_string(status)), status_(std::move(status)) {}

  const Status& status() const { return status_; }

 private:
  Status status_;
};

/// A value, or the failure that prevented it.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status failure) : status_(std::move(failure)) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  /// The value. Throws `Error` unless ok.
  T& value() & { return checked(*this); }
  const T& value() const& { return checked(*this); }
  T value() && { return std::move(checked(*this)); }

 private:
  static auto& checked(auto& self) {
    if (!self.value_) throw Error(self.status_);
    return *self.value_;
  }

  std::optional<T> value_;
  Status status_;
};

}  // namespace shardwire

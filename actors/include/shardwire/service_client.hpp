// For calling a service. Get a `Client` from `Worker::service`.
#pragma once

#include <shardwire/rpc.hpp>
#include <shardwire/service.hpp>

#include <variant>

namespace shardwire {

class Session;
class ServiceCall;

/// Whom a call goes to: one node, all nodes of a role, or a list of nodes.
using Recipients = std::variant<NodeId, Role, std::vector<NodeId>>;

struct ServiceOptions {
  /// By default a call is treated as a write: it continues after its Rpc is destroyed, and flushes
  /// and barriers wait for it. A read-only call is treated as a read.
  bool read_only = false;
  std::optional<std::chrono::milliseconds> timeout{};  ///< As in `CallOptions`.
};

/// Maps the keys of a keyed call to shards: either as a table with this `Routing` does, or by your
/// own function, which runs on the caller's thread and must return an index below `shards`.
using KeyRouting = std::variant<Routing, std::function<std::size_t(Key key, std::size_t shards)>>;

/// The outcome of one request to one node.
template <class Reply>
struct Answer {
  NodeId node;
  Status status;
  Reply reply{};
  Bytes payload{};
};

namespace detail {

class AnyServiceRpc : public Rpc {
 public:
  /// After a keyed call has succeeded: the answers' values, in the order of the caller's keys.
  /// Empty if the answers had no values.
  Values values() const;

 protected:
  /// Empty until the call has ended.
  std::span<const Answer<std::string>> raw_answers() const;

 private:
  friend class shardwire::ServiceCall;

  AnyServiceRpc(Rpc rpc, std::shared_ptr<const ServiceCall> call)
      : Rpc(std::move(rpc)), service_call_(std::move(call)) {}

  std::shared_ptr<const ServiceCall> service_call_;
};

class AnyClient {
 protected:
  AnyClient(std::shared_ptr<Session> session, std::string name, KeyRouting routing);

  AnyServiceRpc start(const Recipients& recipients, const std::string& request,
                      const Bytes& payload, const ServiceOptions& options) const;
  AnyServiceRpc start(std::span<const Key> keys, const std::string& request, const Values& values,
                      const ServiceOptions& options) const;

  void set_priority(std::uint8_t priority) { priority_ = priority; }

 private:
  std::shared_ptr<Session> session_;
  std::string name_;
  KeyRouting routing_;
  std::uint8_t priority_ = 0;
};

}  // namespace detail

/// The future of a service call. The call ends when every node has answered or failed, and its
/// status is the first failure, if any.
template <class Reply>
class [[nodiscard]] ServiceRpc : public detail::AnyServiceRpc {
 public:
  explicit ServiceRpc(AnyServiceRpc rpc) : AnyServiceRpc(std::move(rpc)) {}

  /// One answer per recipient, in order, or per chunk of a keyed call. Empty until the call ends.
  std::vector<Answer<Reply>> answers() const {
    std::vector<Answer<Reply>> all;
    all.reserve(raw_answers().size());
    for (const Answer<std::string>& raw : raw_answers()) {
      Answer<Reply>& answer =
          all.emplace_back(Answer<Reply>{raw.node, raw.status, {}, raw.payload});
      if (!answer.reply.ParseFromString(raw.reply))
        answer.status = {Code::protocol_error, "the reply is not a " + answer.reply.GetTypeName()};
    }
    return all;
  }
};

/// A thread-safe handle to a service. Like calls on a table, its calls have deadlines, arrive
/// exactly once and in order, and count towards the `in_flight_bytes` budget.
///
/// A message may be up to 1 MiB, and a payload or value up to 64 MiB. Payloads and values are not
/// copied, so their bytes must not change after the call is made.
template <class Request, class Reply>
class Client : detail::AnyClient {
 public:
  /// See `Table::with_priority`.
  Client with_priority(std::uint8_t priority) const {
    Client handle = *this;
    handle.set_priority(priority);
    return handle;
  }

  /// Sends `request` and `payload` to the service on each recipient.
  ///
  ///     auto rpc = counter.call(sw::Role::server, add);
  ///     rpc.wait().value();
  ///     for (const sw::Answer<Total>& answer : rpc.answers()) ...
  ServiceRpc<Reply> call(const Recipients& recipients, const Request& request,
                         const Bytes& payload = {}, const ServiceOptions& options = {}) const {
    return ServiceRpc<Reply>(start(recipients, request.SerializeAsString(), payload, options));
  }

  /// Splits `keys`, and `values` if given, among the servers' shards and into chunks. The service's
  /// handler runs once per chunk, and receives the whole `request` each time.
  ServiceRpc<Reply> call_keyed(std::span<const Key> keys, const Request& request,
                               const Values& values = {},
                               const ServiceOptions& options = {}) const {
    return ServiceRpc<Reply>(start(keys, request.SerializeAsString(), values, options));
  }

 private:
  friend class Worker;

  Client(std::shared_ptr<Session> session, std::string name, KeyRouting routing)
      : AnyClient(std::move(session), std::move(name), std::move(routing)) {}
};

}  // namespace shardwire

// Calling a service. `Worker::service` gives a client.
#pragma once

#include <shardwire/rpc.hpp>
#include <shardwire/service.hpp>

#include <variant>

namespace shardwire {

class Session;
class ServiceCall;

/// One node, all nodes of a role, or a list.
using Recipients = std::variant<NodeId, Role, std::vector<NodeId>>;

struct ServiceOptions {
  /// By default a call counts as a write: it outlives its Rpc, and flushes and barriers wait for
  /// it. With this it counts as a read.
  bool read_only = false;
  std::optional<std::chrono::milliseconds> timeout{};
};

/// Sends a key to the shard that a table of this routing would. Or a function of your own, which
/// gives one of `shards`, and runs on the caller's thread.
using KeyRouting = std::variant<Routing, std::function<std::size_t(Key key, std::size_t shards)>>;

/// What came of one request.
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
  /// For a keyed call that has ended well: the answers' values, in the order of the caller's keys.
  /// None if they had none.
  Values values() const;

 protected:
  /// None until it has ended.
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

/// The future of a call to a service. It ends when every node has answered or failed, with the
/// first failure if there is any.
template <class Reply>
class [[nodiscard]] ServiceRpc : public detail::AnyServiceRpc {
 public:
  explicit ServiceRpc(AnyServiceRpc rpc) : AnyServiceRpc(std::move(rpc)) {}

  /// Once it has ended: one for each node, in the order named, or for each chunk of a keyed call.
  std::vector<Answer<Reply>> answers() const {
    std::vector<Answer<Reply>> all;
    all.reserve(raw_answers().size());
    for (const Answer<std::string>& raw : raw_answers()) {
      Answer<Reply>& answer =
          all.emplace_back(Answer<Reply>{raw.node, raw.status, {}, raw.payload});
      if (!answer.reply.ParseFromString(raw.reply))
        answer.status = {Code::protocol_error, "the reply is no " + answer.reply.GetTypeName()};
    }
    return all;
  }
};

/// A handle to a service. Any thread may use it. Calls have deadlines, arrive once and in order,
/// and share the in-flight budget, as a table's do.
///
/// A message may have 1 MiB, and a payload or a value 64 MiB. Views are sent without a copy, so
/// their bytes must not change afterwards.
template <class Request, class Reply>
class Client : detail::AnyClient {
 public:
  /// As `Table::with_priority`.
  Client with_priority(std::uint8_t priority) const {
    Client handle = *this;
    handle.set_priority(priority);
    return handle;
  }

  ///     auto rpc = counter.call(sw::Role::server, add);
  ///     rpc.wait().value();
  ///     for (const sw::Answer<Total>& answer : rpc.answers()) ...
  ServiceRpc<Reply> call(const Recipients& recipients, const Request& request,
                         const Bytes& payload = {}, const ServiceOptions& options = {}) const {
    return ServiceRpc<Reply>(start(recipients, request.SerializeAsString(), payload, options));
  }

  /// Splits the keys, and the values if there are any, among the servers' shards and into chunks.
  /// Each chunk is a call of the handler, with the whole request.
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

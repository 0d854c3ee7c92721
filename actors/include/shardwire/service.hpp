// For writing a service: your own actor that answers Protobuf requests. To call a service, see
// service_client.hpp. The guide is docs/services.md.
#pragma once

#include <shardwire/node_id.hpp>
#include <shardwire/resource.hpp>
#include <shardwire/table_definition.hpp>

#include <algorithm>

namespace shardwire {

class ServiceActor;

/// Variable-length byte strings, one per key of a batch.
class Values {
 public:
  Values() = default;
  /// Value `i` ends at byte `ends[i]`, where the next one starts. Nothing is copied.
  Values(Bytes bytes, View<const std::uint64_t> ends)
      : bytes_(std::move(bytes)), ends_(std::move(ends)) {}

  /// Copies a range of contiguous ranges, such as strings or vectors.
  static Values copy_of(const auto& ranges) {
    const auto ends = allocate<std::uint64_t>(std::ranges::size(ranges));
    std::uint64_t size = 0;
    std::uint64_t* end = ends.data();
    for (const auto& range : ranges) *end++ = size += std::span(range).size_bytes();
    const MutableBytes bytes = allocate_bytes(size);
    std::byte* next = bytes.data();
    for (const auto& range : ranges)
      next = std::ranges::copy(std::as_bytes(std::span(range)), next).out;
    return {bytes, ends};
  }

  std::size_t size() const { return ends_.size(); }
  /// Value `i`. It is aligned for a type T only if every value is an array of T.
  Bytes operator[](std::size_t i) const {
    const std::uint64_t first = i == 0 ? 0 : ends_.data()[i - 1];
    return bytes_.slice(first, ends_.data()[i] - first);
  }

  const Bytes& bytes() const { return bytes_; }
  const View<const std::uint64_t>& ends() const { return ends_; }

 private:
  Bytes bytes_;
  View<const std::uint64_t> ends_;
};

namespace detail {

/// The part of a `ServerCall` that does not depend on the reply type.
class AnyInquiry {
 public:
  struct State;

  explicit AnyInquiry(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// The rank of the calling worker: in its team if the host is a worker, and else in the job.
  int caller() const;
  /// The node or shard that this instance of the service runs on.
  NodeId node() const;

  /// The payload of `Client::call`. You may keep the views returned here, but not modify the data.
  const Bytes& payload() const { return values().bytes(); }
  /// For `Client::call_keyed`: this chunk's keys, in the caller's order and including repeats, and
  /// their values if the caller passed any.
  std::span<const Key> keys() const;
  const Values& values() const;

  /// Fails the call. The caller receives the code and message of `failure`.
  void fail(const Status& failure) const;

 protected:
  void send(std::string message, const Values& values) const;

 private:
  std::shared_ptr<State> state_;
};

class AnyService {
 public:
  virtual ~AnyService() = default;

 private:
  friend class shardwire::ServiceActor;

  virtual void on_bytes(const std::string& request, const AnyInquiry& inquiry) = 0;
};

}  // namespace detail

/// A call that a service has received. Copies refer to the same call, and any thread may answer it.
/// Only the first `answer` or `fail` counts. Destroying the last copy unanswered fails the call.
template <class Reply>
class Inquiry : public detail::AnyInquiry {
 public:
  explicit Inquiry(AnyInquiry inquiry) : AnyInquiry(std::move(inquiry)) {}

  /// Sends the reply. `payload` is not copied, so its bytes must not change afterwards.
  void answer(const Reply& reply = {}, Bytes payload = {}) const {
    send(reply.SerializeAsString(), {std::move(payload), {}});
  }
  /// Answers a keyed call with one value per key. `values` is not copied either.
  void answer(const Reply& reply, const Values& values) const {
    send(reply.SerializeAsString(), values);
  }
};

/// The preferred name for `Inquiry`.
template <class Reply>
using ServerCall = Inquiry<Reply>;

/// The base class of a service. A service handles one call at a time, so its state needs no lock.
/// It runs on its node's event loop and must not block: answer slow calls from another thread.
///
///     struct Counter : sw::Service<Add, Total> {
///       void on(const Add& add, const sw::ServerCall<Total>& call) override {
///         total.set_value(total.value() + add.value());
///         call.answer(total);
///       }
///       Total total;
///     };
template <class Request, class Reply>
class Service : public detail::AnyService {
 public:
  /// Called once per call, in the order that each worker issued them. Throwing fails that call.
  virtual void on(const Request& request, const ServerCall<Reply>& call) = 0;

 private:
  void on_bytes(const std::string& bytes, const detail::AnyInquiry& inquiry) final {
    Request request;
    if (request.ParseFromString(bytes)) return on(request, Inquiry<Reply>(inquiry));
    inquiry.fail({Code::invalid_argument, "the request is not a valid " + request.GetTypeName()});
  }
};

}  // namespace shardwire

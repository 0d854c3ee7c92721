// Writing a service: an actor of your own that answers Protobuf requests. service_client.hpp is the
// callers' side, and docs/services.md the guide.
#pragma once

#include <shardwire/node_id.hpp>
#include <shardwire/resource.hpp>
#include <shardwire/table_definition.hpp>

#include <algorithm>

namespace shardwire {

class ServiceActor;

/// Runs of bytes of any lengths, one for each key of a batch.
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
  /// It is aligned for a type only if all values are made of that type.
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

/// All of an `Inquiry` but its answers. Copies share it, and any thread may use them. Only the
/// first answer counts. If the last copy goes without one, the call fails.
class AnyInquiry {
 public:
  struct State;

  explicit AnyInquiry(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// The rank of the worker that calls.
  int caller() const;
  /// Where this instance runs.
  NodeId node() const;

  /// Of a plain call. These views may be kept, and must not be changed.
  const Bytes& payload() const { return values().bytes(); }
  /// Of a keyed call: some of its keys, in the caller's order and with any repeats, and their
  /// values if it brought any.
  std::span<const Key> keys() const;
  const Values& values() const;

  /// The caller gets this code and message.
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

/// A call that has reached a service.
template <class Reply>
class Inquiry : public detail::AnyInquiry {
 public:
  explicit Inquiry(AnyInquiry inquiry) : AnyInquiry(std::move(inquiry)) {}

  /// The views are not copied, so their bytes must not change afterwards.
  void answer(const Reply& reply = {}, Bytes payload = {}) const {
    send(reply.SerializeAsString(), {std::move(payload), {}});
  }
  /// With one value for each key.
  void answer(const Reply& reply, const Values& values) const {
    send(reply.SerializeAsString(), values);
  }
};

/// The preferred name for `Inquiry`.
template <class Reply>
using ServerCall = Inquiry<Reply>;

/// An actor: it handles one call at a time, so its state needs no lock. It shares its node's loop,
/// and must not block. Slow work belongs on a thread of your own, which answers later.
///
///     struct Counter : sw::Service<Add, Total> {
///       void on(const Add& add, const sw::Inquiry<Total>& call) override {
///         total.set_value(total.value() + add.value());
///         call.answer(total);
///       }
///       Total total;
///     };
template <class Request, class Reply>
class Service : public detail::AnyService {
 public:
  /// Each call comes once, and one worker's come in the order issued. If this throws, that call
  /// fails.
  virtual void on(const Request& request, const Inquiry<Reply>& call) = 0;

 private:
  void on_bytes(const std::string& bytes, const detail::AnyInquiry& inquiry) final {
    Request request;
    if (request.ParseFromString(bytes)) return on(request, Inquiry<Reply>(inquiry));
    inquiry.fail({Code::invalid_argument, "the request is no " + request.GetTypeName()});
  }
};

}  // namespace shardwire

#pragma once

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/send.hpp>
#include <caf/typed_actor.hpp>

#include "actors/actor/mailbox.hpp"

namespace shardwire {

/// Tells CAF that a message never leaves the process, so that it needs no serializer.
template <class Message>
struct InProcess {
  Message message;
};

}  // namespace shardwire

template <class Message>
struct caf::allowed_unsafe_message_type<shardwire::InProcess<Message>> : std::true_type {};

namespace shardwire {

/// The typed address of an actor that accepts `Messages`, `Stop` and `RunTask`. Sending any other
/// message does not compile. Any thread may use a handle.
template <class... Messages>
class Handle {
 public:
  using CafHandle =
      caf::typed_actor<caf::reacts_to<InProcess<Stop>>, caf::reacts_to<InProcess<RunTask>>,
                       caf::reacts_to<InProcess<Messages>>...>;
  template <class Message>
  static constexpr bool accepts =
      std::is_same_v<Message, Stop> || std::is_same_v<Message, RunTask> ||
      (std::is_same_v<Message, Messages> || ...);

  Handle() = default;
  Handle(CafHandle actor, const Mailbox& mailbox) : actor_(std::move(actor)), mailbox_(&mailbox) {}
  /// Converts from a handle that accepts more messages.
  template <class... More>
  Handle(const Handle<More...>& other) : actor_(other.actor_), mailbox_(other.mailbox_) {}

  template <class Message>
  void send(Message message) const {
    static_assert(accepts<Message>, "this actor does not accept this message");
    if constexpr (std::is_same_v<Message, Submit>) {
      mailbox_->deliver(std::move(message));
    } else {
      caf::anon_send(actor_, InProcess<Message>{std::move(message)});
    }
  }

  /// For `Endpoint::route`.
  const Recipient& recipient() const {
    static_assert(accepts<Request>, "this actor does not accept requests");
    return *mailbox_;
  }

 private:
  template <class...>
  friend class Handle;

  CafHandle actor_;
  const Mailbox* mailbox_ = nullptr;
};

}  // namespace shardwire

#pragma once

#include <shardwire/broker/loop.hpp>

#include "transport/delivery/mail.hpp"

namespace shardwire {

class Call;

/// Tells an actor to close its links and fail its open work with `cause`. An ok cause asks for an
/// orderly end. The actor goes on handling messages afterwards. Every actor accepts this message.
struct Stop {
  Status cause;
};

/// Runs a function inside an actor, in turn with its other messages. Every actor accepts it.
struct RunTask {
  Task task;
};

/// Hands a call from a user's thread to the actor that executes it.
struct Submit {
  std::shared_ptr<Call> call;
};

/// An actor's message queue, as the delivery layer and the actor's own helpers see it. Other actors
/// use a typed `Handle`. Any thread may use it, and messages to an actor that has quit are dropped.
class Mailbox : public Recipient {
 public:
  using Recipient::deliver;
  virtual void deliver(Submit&& submit) const = 0;
  virtual void deliver(RunTask&& task) const = 0;
};

}  // namespace shardwire

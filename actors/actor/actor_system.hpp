// The process's CAF actor system. It has no threads of its own: each actor is run by its loop.
#pragma once

#include <caf/actor.hpp>
#include <caf/typed_behavior.hpp>

#include <set>

#include "actors/actor/actor.hpp"

namespace shardwire {

/// The priorities, above 0, of the requests that wait in the mailboxes of one loop's actors.
using QueuedPriorities = std::multiset<std::uint32_t>;

/// Owns the CAF actor that runs one `Actor`. Its mailbox stays valid after `quit`.
class ActorHost {
 public:
  ActorHost(Loop& loop, QueuedPriorities& priorities);

  const Mailbox& mailbox() const;

  /// Call on the loop. Makes a CAF behaviour from the messages that `A::Handle` lists.
  template <class A>
  A::Handle start(std::unique_ptr<A> actor) {
    caf::behavior behavior = behavior_of(*actor, typename A::Handle());
    adopt(std::move(actor), std::move(behavior));
    return {caf::actor_cast<typename A::Handle::CafHandle>(actor_), mailbox()};
  }

  /// Destroys the actor once it has handled the messages sent so far, and waits for that.
  void quit() const;

 private:
  template <class A, class... Messages>
  static caf::behavior behavior_of(A& actor, const Handle<Messages...>& /*type*/) {
    typename Handle<Messages...>::CafHandle::behavior_type typed{
        [&actor](InProcess<Stop>& wrapped) { actor.on(wrapped.message); },
        [&actor](InProcess<RunTask>& wrapped) { actor.on(wrapped.message); },
        [&actor](InProcess<Messages>& wrapped) { actor.on(wrapped.message); }...};
    return std::move(typed.unbox());
  }
  void adopt(std::unique_ptr<Actor> actor, caf::behavior behavior) const;

  caf::actor actor_;
};

}  // namespace shardwire

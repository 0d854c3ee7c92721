#pragma once

#include "actors/runtime/actor.hpp"

namespace shardwire {

/// A CAF actor system with no threads of its own: each actor is resumed by its loop. It must
/// outlive its actors' mailboxes.
class ActorSystem {
 public:
  using Factory = std::function<std::unique_ptr<Actor>(const Mailbox& self)>;

  ActorSystem();
  ActorSystem(const ActorSystem&) = delete;
  ActorSystem& operator=(const ActorSystem&) = delete;
  ~ActorSystem();

  /// Call on `loop`. Throws what the factory throws.
  Mailbox spawn(Loop& loop, const Factory& factory);

  /// Destroys the actor once it has handled what was sent to it so far, and waits for that.
  static void quit(const Mailbox& actor);

 private:
  struct Caf;

  std::unique_ptr<Caf> caf_;
};

}  // namespace shardwire

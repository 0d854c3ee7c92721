// The process's CAF actor system. It has no threads of its own: each actor is resumed by its loop.
#pragma once

#include "actors/runtime/actor.hpp"

namespace shardwire {

using ActorFactory = std::function<std::unique_ptr<Actor>(const Mailbox& self)>;

/// Call on `loop`. Throws what the factory throws.
Mailbox spawn_actor(Loop& loop, const ActorFactory& factory);

/// Destroys the actor once it has handled what was sent to it so far, and waits for that.
void quit_actor(const Mailbox& actor);

}  // namespace shardwire

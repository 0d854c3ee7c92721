// The process's CAF actor system. It has no threads of its own: each actor is resumed by its loop.
#pragma once

#include <set>

#include "actors/actor/actor.hpp"

namespace shardwire {

using ActorFactory = std::function<std::unique_ptr<Actor>(const Mailbox& self)>;

/// The priorities above 0 of the requests in the mailboxes of one loop's actors.
using Urgencies = std::multiset<std::uint32_t>;

/// Call on `loop`. Throws what the factory throws.
Mailbox spawn_actor(Loop& loop, Urgencies& urgencies, const ActorFactory& factory);

/// Destroys the actor once it has handled what was sent to it so far, and waits for that.
void quit_actor(const Mailbox& actor);

}  // namespace shardwire

// This file compiles with neither macro defined. Each macro makes it send a message to the wrong
// actor, and a test checks that the compiler then rejects it.
#include "actors/scheduler/barrier_actor.hpp"

namespace shardwire {

void send_to_barrier_actor(const BarrierActor::Handle& barriers) {
#ifdef WRONG_MESSAGE
  barriers.send(EnterBarrier{});
#elif defined(WRONG_HOT_MESSAGE)
  barriers.send(Submit{});
#else
  barriers.send(NodeGone{});
#endif
}

}  // namespace shardwire

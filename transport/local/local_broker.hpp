#pragma once

#include "transport/in_process_listeners.hpp"

namespace shardwire {

/// Links between the loops of one process. Frames are passed without encoding, and within one loop
/// also without copying. No loop may be destroyed while another has a link open to it.
std::unique_ptr<Broker> make_local_broker(Loop& loop,
                                          const std::shared_ptr<InProcessListeners>& listeners);

}  // namespace shardwire

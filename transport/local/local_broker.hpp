#pragma once

#include "transport/in_process_listeners.hpp"

namespace shardwire {

/// Links between the loops of one process, which hand frames over without encoding them. Within
/// one loop nothing is copied either. No loop may be destroyed while another has a link open to it.
std::unique_ptr<Broker> make_local_broker(Loop& loop,
                                          std::shared_ptr<InProcessListeners> listeners);

}  // namespace shardwire

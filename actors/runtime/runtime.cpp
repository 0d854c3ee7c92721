#include "actors/runtime/runtime.hpp"

#include "transport/local/local_broker.hpp"
#include "transport/tcp/tcp_broker.hpp"

namespace shardwire {

Platform real_platform() {
  return {[switchboard = std::make_shared<Switchboard>()] {
    auto loop = std::make_unique<AsioLoop>();
    loop->add_broker("tcp", make_tcp_broker(*loop));
    loop->add_broker("local", make_local_broker(*loop, switchboard));
    return loop;
  }};
}

void Runtime::stop() {
  for (; !actors_.empty(); actors_.pop_back()) ActorSystem::quit(actors_.back());
  for (const auto& loop : loops_) loop->stop();
}

}  // namespace shardwire

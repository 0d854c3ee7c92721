// A server in a process of its own, set up by its variables. It needs none of the apps.
#include <shardwire/shardwire.hpp>

int main() {
  const auto server = shardwire::start_server({});
  return server.ok() && server.value().wait().ok() ? 0 : 1;
}

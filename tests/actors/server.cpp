// Runs one server, configured by environment variables, so that tests do not depend on the apps.
#include <shardwire/shardwire.hpp>

// NOLINTNEXTLINE(bugprone-exception-escape): value() is called only on a good result.
int main() {
  const auto server = shardwire::start_server({});
  return server.ok() && server.value().wait().ok() ? 0 : 1;
}

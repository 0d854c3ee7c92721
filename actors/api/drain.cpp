#include "actors/api/drain.hpp"

#include "actors/config/settings.hpp"
#include "actors/config/user_token.hpp"
#include "actors/node/node.hpp"
#include "actors/runtime/waiting.hpp"

namespace shardwire {
namespace {

/// Stops waiting for the scheduler if `node` is given and ends, as it does when the job has.
Status run_drain(const Platform& platform, const Settings& settings, int server, const Node* node) {
  const DrainRequest request(platform, settings, server);
  Loop& loop = request.session().loop();
  const auto is_over = [&] { return request.rpc().ready(); };
  while (node != nullptr &&
         wait_until(loop, is_over, loop.now() + std::chrono::milliseconds(100)) ==
             Code::timed_out) {
    if (node->ended()) return within("drain", node->wait());
  }
  return request.rpc().wait();
}

Status drain_with_any_token(const Platform& platform, Settings settings, int server,
                            const Node* node) {
  Status status = run_drain(platform, settings, server, node);
  settings.token = fallback_token(resolve(settings).value(), status);
  return settings.token ? run_drain(platform, settings, server, node) : status;
}

}  // namespace

DrainRequest::DrainRequest(Platform platform, const Settings& settings, int server) {
  if (resolve(settings).value().scheduler->empty())
    fail(Code::invalid_argument, "a drain needs --scheduler or SHARDWIRE_SCHEDULER");
  if (server < 0) fail(Code::invalid_argument, "there is no server {}", server);
  platform.extensions = {};
  session_ = std::make_shared<Session>(std::move(platform), settings);
  const auto call = std::make_shared<ControlCall>(
      session_, Call::Kind::read, fmt::format("draining server {}", server), CallOptions());
  wire::Header request;
  request.set_drain_server(server);
  call->ask_scheduler(request);
  rpc_ = session_->submit(call);
}

Status drain(int server, const Settings& settings) try {
  return drain_with_any_token(real_platform(settings, {}), settings, server, nullptr);
} catch (const std::exception& error) {
  return failure_from(error);
}

Status Node::drain(std::optional<std::chrono::milliseconds> timeout) const try {
  ServerIdentity server = identity_of(*this);
  if (timeout) server.settings.timeout = timeout;
  Status status = drain_with_any_token(server.platform, server.settings, server.rank, this);
  return status.ok() ? wait() : status;
} catch (const std::exception& error) {
  return within("drain", failure_from(error));
}

}  // namespace shardwire

#include "actors/api/operator_request.hpp"

#include "actors/config/settings.hpp"
#include "actors/config/user_token.hpp"
#include "actors/node/node.hpp"
#include "actors/runtime/waiting.hpp"

namespace shardwire {
namespace {

/// Stops waiting for the scheduler if `node` is given and ends, as it does when the job has.
Status ask_once(const Platform& platform, const Settings& settings, const wire::Header& header,
                const Node* node) {
  const OperatorRequest request(platform, settings, header);
  Loop& loop = request.session().loop();
  const auto is_over = [&] { return request.rpc().ready(); };
  while (node != nullptr &&
         wait_until(loop, is_over, loop.now() + std::chrono::milliseconds(100)) ==
             Code::timed_out) {
    if (node->ended()) return within("drain", node->wait());
  }
  return request.rpc().wait();
}

Status ask_with_any_token(const Platform& platform, Settings settings, const wire::Header& request,
                          const Node* node = nullptr) {
  Status status = ask_once(platform, settings, request, node);
  settings.token = fallback_token(resolve(settings).value(), status);
  return settings.token ? ask_once(platform, settings, request, node) : status;
}

std::string subject_of(const wire::Header& request) {
  if (request.has_drain_server()) return fmt::format("draining server {}", request.drain_server());
  return request.has_save_cluster() ? "saving the cluster" : "stopping the cluster";
}

}  // namespace

OperatorRequest::OperatorRequest(Platform platform, const Settings& settings,
                                 const wire::Header& request) {
  if (resolve(settings).value().scheduler->empty())
    fail(Code::invalid_argument, "{} needs --scheduler or SHARDWIRE_SCHEDULER",
         subject_of(request));
  platform.extensions = {};
  session_ = std::make_shared<Session>(std::move(platform), settings);
  const auto call =
      std::make_shared<ControlCall>(session_, Call::Kind::read, subject_of(request), CallOptions());
  call->ask_scheduler(request);
  rpc_ = session_->submit(call);
}

wire::Header drain_request(int server) {
  if (server < 0) fail(Code::invalid_argument, "there is no server {}", server);
  wire::Header request;
  request.set_drain_server(server);
  return request;
}

Status drain(int server, const Settings& settings, const Extensions& extensions) try {
  return ask_with_any_token(real_platform(settings, extensions), settings, drain_request(server));
} catch (const std::exception& error) {
  return failure_from(error);
}

void detail::save_cluster(const std::string& folder) {
  wire::Header request;
  request.set_save_cluster(folder.empty() ? "" : resolve_folder(folder).native());
  ask_with_any_token(real_platform({}, {}), {}, request).value();
}

void detail::stop_cluster(bool saves) {
  wire::Header request;
  request.set_stop_cluster(saves);
  ask_with_any_token(real_platform({}, {}), {}, request).value();
}

Status Node::drain(CallOptions options) const try {
  ServerIdentity server = identity_of(*this);
  if (options.timeout) server.settings.timeout = options.timeout;
  Status status =
      ask_with_any_token(server.platform, server.settings, drain_request(server.rank), this);
  return status.ok() ? wait() : status;
} catch (const std::exception& error) {
  return within("drain", failure_from(error));
}

}  // namespace shardwire

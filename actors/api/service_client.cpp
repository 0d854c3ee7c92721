#include "actors/requests/service_call.hpp"
#include "actors/worker/session.hpp"

namespace shardwire::detail {

Values AnyServiceRpc::values() const {
  return service_call_ && ready() ? service_call_->values() : Values();
}

std::span<const Answer<std::string>> AnyServiceRpc::raw_answers() const {
  return service_call_ && ready() ? service_call_->answers()
                                  : std::span<const Answer<std::string>>();
}

AnyClient::AnyClient(std::shared_ptr<Session> session, std::string name, KeyRouting routing)
    : session_(std::move(session)), name_(std::move(name)), routing_(std::move(routing)) {}

AnyServiceRpc AnyClient::start(const Recipients& recipients, const std::string& request,
                               const Bytes& payload, const ServiceOptions& options) const {
  const auto call = make_recycled<ServiceCall>(session_, name_, options);
  call->priority = priority_;
  const auto prepare = [&] { call->address(recipients, request, payload); };
  return ServiceCall::start(call, std::cref(prepare));
}

AnyServiceRpc AnyClient::start(std::span<const Key> keys, const std::string& request,
                               const Values& values, const ServiceOptions& options) const {
  const auto call = make_recycled<ServiceCall>(session_, name_, options);
  call->priority = priority_;
  const auto prepare = [&] { call->split(keys, routing_, request, values); };
  return ServiceCall::start(call, std::cref(prepare));
}

}  // namespace shardwire::detail

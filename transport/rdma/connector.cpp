#include "transport/rdma/connector.hpp"

#include <boost/asio/ip/tcp.hpp>
#include <fmt/format.h>

#include "proto/failure.hpp"
#include "transport/rdma/devices.hpp"

namespace shardwire::rdma {
namespace {

using Ip = boost::asio::ip::tcp;  // Only used to resolve and hold addresses.

constexpr int resolve_ms = 2000;
constexpr int backlog = 1024;
// A write to a dead host fails after 7 tries of 4 us * 2^16 each.
constexpr std::uint8_t ack_timeout = 16;
constexpr std::uint8_t retries = 6;
// For `rnr_retry_count` only, 7 means "retry forever". The peer's device must do that, because a
// busy loop's shared receive queue may stay empty for long.
constexpr std::uint8_t retry_until_ready = 7;
// The InfiniBand connection manager's reject codes, and the most text that a rejection can carry.
constexpr int nobody_listens = 8;
constexpr int listener_rejects = 28;
constexpr std::size_t max_reason_bytes = 147;

rdma_conn_param parameters(rdma_cm_id& id, std::string_view private_data) {
  std::uint8_t timeout = ack_timeout;  // Older kernels refuse this and use the route's timeout.
  verbs().set_option(&id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
  rdma_conn_param all{};
  all.private_data = private_data.data();
  all.private_data_len = static_cast<std::uint8_t>(private_data.size());
  all.retry_count = retries;
  all.rnr_retry_count = retry_until_ready;
  return all;
}

}  // namespace

Connector::Connector(AsioLoop& loop, std::function<void(Event)> handler,
                     Owned<rdma_cm_id> request_id)
    : loop_(loop),
      handler_(std::move(handler)),
      channel_(own(verbs().create_event_channel(), "rdma_create_event_channel")),
      id_(std::move(request_id)),
      watch_(loop, channel_->fd) {
  if (id_) {
    require(verbs().migrate_id(id_.get(), channel_.get()) == 0, "rdma_migrate_id");
  } else {
    rdma_cm_id* made = nullptr;
    require(verbs().create_id(channel_.get(), &made, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
    id_.reset(made);
  }
  await_event();
}

void Connector::await_event() {
  watch_.when_readable([this] {
    await_event();
    rdma_cm_event* got = nullptr;
    if (verbs().get_cm_event(channel_.get(), &got) != 0) return;
    Event event{got->event, got->status};
    if (const rdma_conn_param& sent = got->param.conn; sent.private_data != nullptr) {
      event.data.assign(static_cast<const char*>(sent.private_data), sent.private_data_len);
    }
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) event.request_id.reset(got->id);
    verbs().ack_cm_event(got);
    dispatch(std::move(event));
  });
}

void Connector::dispatch(Event event) {
  if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
    if (verbs().resolve_route(id_.get(), resolve_ms) == 0) return;
    event = {RDMA_CM_EVENT_ROUTE_ERROR, -errno};
  }
  const auto handler = handler_;  // A copy, because the handler may destroy the connector.
  handler(std::move(event));
}

Address Connector::listen(const Address& address, const std::vector<std::string>& own_hosts) {
  boost::system::error_code ignored;  // An unresolvable name gets the error below.
  for (const auto& found :
       Ip::resolver(loop_.io()).resolve(address.host, std::to_string(address.port), ignored)) {
    Ip::endpoint endpoint = found.endpoint();
    if (std::ranges::count(own_hosts, endpoint.address().to_string()) == 0) continue;
    require(verbs().bind_addr(id_.get(), endpoint.data()) == 0, "rdma_bind_addr");
    require(verbs().listen(id_.get(), backlog) == 0, "rdma_listen");
    return {"rdma", endpoint.address().to_string(), ntohs(id_->route.addr.src_sin.sin_port)};
  }
  fail(Code::system_error,
       "that is not the address of an RDMA port; those are {}, so listen on one or set rdma-device",
       fmt::join(own_hosts, ", "));
}

void Connector::set_traffic_class(std::uint8_t traffic_class) const {
  require(verbs().set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                             sizeof traffic_class) == 0,
          "cannot set rdma-traffic-class");
}

void Connector::find_route(const Address& target,
                           std::function<std::string(const sockaddr&)> source_for) {
  const auto resolver = std::make_shared<Ip::resolver>(loop_.io());
  resolver->async_resolve(
      target.host, std::to_string(target.port), Ip::resolver::numeric_service,
      [this, resolver, source_for = std::move(source_for), alive = std::weak_ptr(alive_)](
          auto error, const auto& found) {
        if (alive.expired()) return;
        if (error) return dispatch({RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH});
        Ip::endpoint to = found.begin()->endpoint();
        const std::string source = source_for(*to.data());
        Ip::endpoint from;
        if (!source.empty()) from.address(boost::asio::ip::make_address(source));
        if (verbs().resolve_addr(id_.get(), source.empty() ? nullptr : from.data(), to.data(),
                                 resolve_ms) != 0) {
          dispatch({RDMA_CM_EVENT_ADDR_ERROR, -errno});
        }
      });
}

void Connector::connect(std::string_view private_data) const {
  rdma_conn_param all = parameters(*id_, private_data);
  require(verbs().connect(id_.get(), &all) == 0, "rdma_connect");
}

void Connector::accept(std::string_view private_data) const {
  rdma_conn_param all = parameters(*id_, private_data);
  require(verbs().accept(id_.get(), &all) == 0, "rdma_accept");
}

void Connector::reject(std::string_view reason) const {
  verbs().reject(id_.get(), reason.data(),
                 static_cast<std::uint8_t>(std::min(reason.size(), max_reason_bytes)));
}

void Connector::disconnect() const { verbs().disconnect(id_.get()); }

Origin Connector::origin() const {
  const std::string host = host_of(id_->route.addr.dst_addr);
  return {host, host != host_of(id_->route.addr.src_addr)};
}

Status Connector::failure_of(const Event& event) {
  if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
    return {Code::unreachable, "it closed the connection"};
  }
  if (event.type == RDMA_CM_EVENT_REJECTED) {
    const std::string reason = event.data.substr(0, event.data.find('\0'));
    if (event.status == nobody_listens) return {Code::not_found, "Connection refused"};
    if (event.status == listener_rejects && !reason.empty()) {
      return failure(Code::system_error, "it says {:?}", reason);
    }
  }
  return failure(Code::unreachable, "{} ({})", verbs().event_str(event.type),
                 event.status < 0 ? std::system_category().message(-event.status)
                                  : fmt::format("status {}", event.status));
}

}  // namespace shardwire::rdma

#pragma once

#include <shardwire/broker/link.hpp>

#include "transport/rdma/verbs.hpp"
#include "transport/watch.hpp"

namespace shardwire::rdma {

/// Owns an `rdma_cm_id`, and delivers its events on the loop. Methods throw `Error`.
class Connector {
 public:
  /// A copy of an `rdma_cm_event`, because an unacknowledged event blocks destroying its id.
  struct Event {
    rdma_cm_event_type type;
    int status = 0;
    std::string data{};              ///< The peer's private data, padded with zeros.
    Owned<rdma_cm_id> request_id{};  ///< The new id, if the event is a connect request.
  };

  /// The handler may destroy the connector. Creates a new id if `request_id` is null.
  Connector(AsioLoop& loop, std::function<void(Event)> handler,
            Owned<rdma_cm_id> request_id = nullptr);

  rdma_cm_id& id() const { return *id_; }

  /// The host must be, or resolve to, one of `own_hosts`. Returns the bound address.
  Address listen(const Address& address, const std::vector<std::string>& own_hosts);

  /// Call before `find_route`. The class applies to both directions of the link.
  void set_traffic_class(std::uint8_t traffic_class) const;

  /// Starts resolving. The handler gets ROUTE_RESOLVED or an error event. `source_for` returns the
  /// local address to dial from, or an empty string to let the host's routes decide.
  void find_route(const Address& target, std::function<std::string(const sockaddr&)> source_for);

  /// `connect` and `accept` require that the id has a queue pair.
  void connect(std::string_view private_data) const;
  void accept(std::string_view private_data) const;
  void reject(std::string_view reason) const;
  /// Stops the queue pair, which then completes its work requests with errors. Never throws.
  void disconnect() const;

  Origin origin() const;

  /// Converts an event that ends a link into the link's error.
  static Status failure_of(const Event& event);

 private:
  void await_event();
  void dispatch(Event event);

  AsioLoop& loop_;
  std::function<void(Event)> handler_;
  Owned<rdma_event_channel> channel_;
  Owned<rdma_cm_id> id_;
  Watch watch_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace shardwire::rdma

#pragma once

#include <shardwire/broker/link.hpp>

#include "transport/rdma/verbs.hpp"
#include "transport/watch.hpp"

namespace shardwire::rdma {

/// An id of the RDMA connection manager, whose events come on the loop. Methods throw `Error`.
class Connector {
 public:
  /// A copy, since an event that is not acknowledged at once keeps its id from being destroyed.
  struct Event {
    rdma_cm_event_type type;
    int status = 0;
    std::string data{};              ///< What the peer sent along, padded with zeros.
    Owned<rdma_cm_id> request_id{};  ///< Of a request to connect.
  };

  /// The handler may destroy the connector. With no `request_id`, the id is a new one.
  Connector(AsioLoop& loop, std::function<void(Event)> handler,
            Owned<rdma_cm_id> request_id = nullptr);

  rdma_cm_id& id() const { return *id_; }

  /// The host must be one of `own_hosts`, or a name for one. Returns the address that it got.
  Address listen(const Address& address, const std::vector<std::string>& own_hosts);

  /// Comes before `find_route`. The link has that class in both directions.
  void set_traffic_class(std::uint8_t traffic_class) const;

  /// Brings the event that the route is resolved, or one that says why not. `source_for` gives an
  /// address of the port to use, or an empty one to let the host's routes decide.
  void find_route(const Address& target, std::function<std::string(const sockaddr&)> source_for);

  /// These need the id's queue pair.
  void connect(std::string_view private_data) const;
  void accept(std::string_view private_data) const;
  void reject(std::string_view reason) const;
  /// Stops the queue pair, which then completes its work requests with errors. Never throws.
  void disconnect() const;

  Origin origin() const;

  /// For any event that ends a link.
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

#pragma once

#include <list>

#include "transport/sim/network.hpp"
#include "transport/stream_link.hpp"

namespace shardwire {

/// One end of a simulated link. Frames wait in `outbox_`, then travel as packets in `in_flight_`.
class SimLink final : public StreamLink, public std::enable_shared_from_this<SimLink> {
 public:
  SimLink(Network& network, Loop& loop)
      : StreamLink(loop.find_broker("sim")->counters()),
        network_(network),
        loop_(loop),
        node_(network.nodes_.at(&loop)) {}

  void dial(const Address& address);
  void send(const Frame& frame) override;
  Origin origin() const override { return {peer_name_, false}; }
  bool has_made_progress() override;

  /// Whether this end is on node `from` and its peer on node `to`. An empty name matches any.
  bool connects(const std::string& from, const std::string& to) const;
  bool is_open() const { return !closed() && !severed_; }
  /// Restarts transmission and delivery after a delay, a freeze or a partition has ended.
  void resume();
  /// Breaks both ends.
  void reset();
  /// Silently drops everything that this end sends from now on.
  void blackhole() { loses_packets_ = true; }

 private:
  struct Packet {
    Time arrives;
    std::function<void(SimLink& peer)> arrive;
  };

  void open() override {}
  void shut_down() override;

  void sever(const Status& cause);
  bool encode_due();
  void transmit_soon();
  void transmit_packet();
  void send_to_peer(std::function<void(SimLink&)> arrive);
  void deliver_soon();

  Network& network_;
  Loop& loop_;
  std::shared_ptr<SimNode> node_;
  std::weak_ptr<SimLink> peer_;
  std::string peer_name_;
  std::list<std::shared_ptr<SimMessage>> outbox_;
  std::list<Packet> in_flight_;
  Time next_transmission_ = never;
  bool delivering_ = false;
  bool severed_ = false;
  bool loses_packets_ = false;
  bool awaits_accept_ = false;  // Not accepted yet. If `listener_` expired, `loop_` may be gone.
  std::weak_ptr<Broker::Accept> listener_;
  // Points to this link during a partition, so that a closed link's packets outlast the partition.
  std::shared_ptr<SimLink> stalled_;
};

}  // namespace shardwire

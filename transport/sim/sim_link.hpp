#pragma once

#include <list>

#include "transport/sim/network.hpp"
#include "transport/stream_link.hpp"

namespace shardwire {

/// One end of a simulated link. A frame waits in its outbox, is cut into packets, and travels.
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

  /// An empty name matches any.
  bool connects(const std::string& from, const std::string& to) const;
  bool is_open() const { return !closed() && !severed_; }
  /// Goes on with whatever is no longer held up.
  void resume();
  /// Breaks both ends.
  void reset();
  /// Nothing that this end sends arrives any more.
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
  bool awaits_accept_ = false;  // Nobody has it yet, and its loop may be gone if its listener is.
  std::weak_ptr<Broker::Accept> listener_;
  std::shared_ptr<SimLink>
      stalled_;  // Itself, so that a closed link's packets outlast a partition.
};

}  // namespace shardwire

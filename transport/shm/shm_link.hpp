#pragma once

#include <variant>

#include "storage/kernels/copy_strategy.hpp"
#include "transport/pinned_views.hpp"
#include "transport/segment_cache.hpp"
#include "transport/shm/ring.hpp"
#include "transport/shm/side_channel.hpp"
#include "transport/stream_link.hpp"

namespace shardwire {

/// Frames go through one ring in each direction, in a segment that the dialer creates. A request's
/// parts and loan are not copied if they lie in other segments: the peer maps those instead.
class ShmLink final : public StreamLink,
                      public Poller,
                      public std::enable_shared_from_this<ShmLink> {
 public:
  ShmLink(AsioLoop& loop, BrokerCounters& counters, Descriptor accepted)
      : StreamLink(counters), loop_(loop), channel_(std::in_place, loop, std::move(accepted)) {}
  ShmLink(AsioLoop& loop, BrokerCounters& counters, Address target)
      : StreamLink(counters), loop_(loop), target_(std::move(target)) {}

  void send(const Frame& frame) override;
  Origin origin() const override { return {"127.0.0.1", false}; }
  Sharing sharing() const override { return Sharing::mapped; }

 private:
  struct Rings {
    std::shared_ptr<Segment> memory;
    RingWriter out;
    RingReader in;
  };

  void open() override;
  void shut_down() override;
  Status complete(Frame& frame) override;
  bool poll() override;
  bool arm() override;

  Status dial();
  void use_rings(std::shared_ptr<Segment> memory);
  void await_messages();
  Status read_messages();
  Status map_segment(SideChannel::Message message);
  bool read();
  void read_all();

  void enqueue(const Frame& frame);
  bool write();
  void forget_ended_segments();
  void place_request(Frame& request);
  bool share_view(const wire::Header& request, const Bytes& view, wire::Window& window);
  MutableBytes find(const wire::Window& window);

  AsioLoop& loop_;
  std::optional<Address> target_;
  std::optional<SideChannel> channel_;
  std::optional<Rings> rings_;
  bool armed_ = false;
  CopyStrategy copy_strategy_;

  SegmentCache<std::monostate> sent_segments_;
  PinnedViews pinned_views_;
  std::unordered_map<std::uint64_t, MutableBytes> their_segments_;
  std::map<std::uint64_t, MutableBytes> their_loans_;
};

}  // namespace shardwire

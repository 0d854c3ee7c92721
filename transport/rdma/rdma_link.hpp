#pragma once

#include <set>

#include "transport/pinned_views.hpp"
#include "transport/rdma/connector.hpp"
#include "transport/rdma/devices.hpp"
#include "transport/rdma/queue_pair.hpp"
#include "transport/stream_link.hpp"

namespace shardwire::rdma {

class RdmaLink;

/// What the links of one broker share.
struct BrokerState {
  AsioLoop& loop;
  BrokerCounters& counters;
  std::uint8_t traffic_class;
  std::size_t dials;  ///< Counts from a random start, so that dialers take turns at ports.
  std::optional<Ports> ports{};  ///< Once they are found.
  std::map<ibv_context*, std::shared_ptr<Domain>> domains{};
  std::set<std::shared_ptr<RdmaLink>> closing{};  ///< Their last frames are on the way.
};

/// The stream of frames, cut into three kinds of message. Headers and small parts are sent. Large
/// parts are written into a ring of the peer's, or sent if its receives are larger than its ring's
/// pieces. A reply's first part is written into its loan if that is registered. docs/formats.md has
/// the details.
class RdmaLink final : public StreamLink,
                       public CompletionQueue::Client,
                       public std::enable_shared_from_this<RdmaLink> {
 public:
  /// Dials, unless there is an `setup_error`.
  RdmaLink(BrokerState& broker, Address target, Status setup_error);
  /// Accepts a request to connect. Throws `Error`.
  RdmaLink(BrokerState& broker, Connector::Event request);

  void trust() override;
  void send(const Frame& frame) override;
  Origin origin() const override { return connector_ ? connector_->origin() : Origin(); }
  Sharing sharing() const override { return Sharing::registered; }

  /// For a closed link whose loop will run no more: waits a moment for its last frames to arrive.
  void finish(Time deadline);

 private:
  /// What each end tells the other as they connect: where its ring is, and what it can receive.
  struct PrivateData {
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t size;
    std::uint64_t receive_bytes;  ///< 0 from a peer that does not say.
  };

  /// Bytes of the stream that go into a loan of the peer's.
  struct LoanWrite {
    std::uint64_t position;
    wire::Window window;
  };

  enum class Kind : std::uint8_t { sent, in_ring, in_loan };

  void open() override;
  void shut_down() override;
  Status complete(Frame& frame) override;
  void on_completion(const ibv_wc& completion, std::span<const std::byte> shared) override;
  void after_completions() override;
  void on_queue_failure(const Status& cause) override;

  bool try_or_break(const auto& action);
  void on_event(const Connector::Event& event);
  std::string set_up();
  void accept();
  void read_private_data(const std::string& private_data);
  void establish();
  void drain_and_release();
  void release();

  void take(const QueuePair::Arrival& arrival);
  void flush();
  void transmit();
  std::size_t transmit_small();
  std::size_t transmit_large(std::optional<QueuePair::Target> target, std::size_t room, Kind kind);
  std::size_t transmit_part();
  std::uint32_t next_immediate(Kind kind);

  BrokerState& broker_;
  std::optional<Address> target_;
  Status setup_error_;
  std::optional<Connector> connector_;
  std::shared_ptr<Domain> domain_;
  std::optional<Buffer> ring_;
  std::optional<QueuePair> queues_;
  bool established_ = false;
  bool was_established_ = false;
  bool failed_ = false;
  bool flush_deferred_ = false;
  Timer linger_;

  // Sending.
  PrivateData theirs_{};
  std::uint32_t credits_ = link_credits;
  std::uint64_t position_ = 0;  // In the stream, of the writer's next byte.
  std::uint64_t ring_written_ = 0;
  std::uint64_t ring_freed_ = 0;
  std::deque<LoanWrite> loan_writes_;
  PinnedViews pinned_views_;
  std::map<std::uint64_t, wire::Window> their_loans_;

  // Receiving.
  std::uint64_t ring_read_ = 0;
  std::uint32_t unposted_credits_ = 0;  // Owed once their receives are posted again.
  std::uint32_t owed_credits_ = 0;
  std::uint32_t owed_bytes_ = 0;
  std::size_t landed_bytes_ = 0;  // Of the current frame.
};

}  // namespace shardwire::rdma

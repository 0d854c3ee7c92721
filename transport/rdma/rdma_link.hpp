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
  std::size_t dials;             ///< Starts at a random value, to spread dialers over the ports.
  std::optional<Ports> ports{};  ///< Set by the broker's `check`.
  std::map<ibv_context*, std::shared_ptr<Domain>> domains{};
  std::set<std::shared_ptr<RdmaLink>> closing{};  ///< Closed links that are still flushing.
};

/// Carries the frame stream in three kinds of message. Headers and small parts use RDMA sends.
/// Large parts use RDMA writes into the peer's ring, or sends if the peer's receives are larger
/// than a quarter of its ring. A reply's first part is written straight into its loan, if the loan
/// is registered. See docs/formats.md.
class RdmaLink final : public StreamLink,
                       public CompletionQueue::Client,
                       public std::enable_shared_from_this<RdmaLink> {
 public:
  /// Dials `target`. If `setup_error` is a failure, the link breaks with that error instead.
  RdmaLink(BrokerState& broker, Address target, Status setup_error);
  /// Accepts a request to connect. Throws `Error`.
  RdmaLink(BrokerState& broker, Connector::Event request);

  void trust() override;
  void send(const Frame& frame) override;
  Origin origin() const override { return connector_ ? connector_->origin() : Origin(); }
  Sharing sharing() const override { return Sharing::registered; }

  /// For a closed link whose loop has stopped: polls until its last frames arrive or `deadline`.
  void finish(Time deadline);

 private:
  /// Exchanged on connecting: the address, key and size of the sender's ring, and its receive size.
  struct PrivateData {
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t size;
    std::uint64_t receive_bytes;  ///< 0 if the peer omits the field.
  };

  /// A range of the outgoing stream that is written directly into one of the peer's loans.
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
  std::uint64_t position_ = 0;  // How many bytes this link has taken from its `FrameWriter`.
  std::uint64_t ring_written_ = 0;
  std::uint64_t ring_freed_ = 0;
  std::deque<LoanWrite> loan_writes_;
  PinnedViews pinned_views_;
  std::map<std::uint64_t, wire::Window> their_loans_;

  // Receiving.
  std::uint64_t ring_read_ = 0;
  std::uint32_t unposted_credits_ = 0;  // Become `owed_credits_` once their receives are reposted.
  std::uint32_t owed_credits_ = 0;
  std::uint32_t owed_bytes_ = 0;
  std::size_t landed_bytes_ = 0;  // Bytes of the current frame that the peer wrote into a loan.
};

}  // namespace shardwire::rdma

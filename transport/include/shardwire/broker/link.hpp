// The interfaces that carry frames between nodes. A broker and its links belong to one loop and are
// used only on that loop. They never invoke a callback from inside a call made to them.
#pragma once

#include <shardwire/broker/address.hpp>
#include <shardwire/broker/frame.hpp>
#include <shardwire/broker_counters.hpp>
#include <shardwire/status.hpp>

#include <functional>
#include <memory>

namespace shardwire {

/// Where a link's other end is.
struct Origin {
  std::string host;  ///< The peer's address, as seen from this host.
  bool is_another_host = false;
  bool is_read_only = false;  ///< The link is encrypted with the read-only token's key.
};

/// How a link treats payloads and loans that lie in shared segments, as `Slots` do. The link holds
/// its views of them until the request is answered, even after `revoke`. That tells their owner
/// whether the peer may still use the pages, in which case the owner must move to new ones.
enum class Sharing : std::uint8_t {
  none,        ///< Like any other memory.
  registered,  ///< A device reads and writes them, each as one run of bytes.
  mapped,      ///< The peer gets views of the same bytes.
};

/// A two-way, ordered stream of frames. The one exception to the order is that a frame may overtake
/// frames of other streams that have a lower `priority`.
class Link {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_frame(Frame&& frame) = 0;
    /// The link has failed and closed itself. Called once, with the first error.
    virtual void on_broken(const Status& cause) = 0;
  };

  virtual ~Link() = default;

  /// Must be called first. The observer must live until the link is closed or broken.
  virtual void start(Observer& observer) = 0;

  /// Lifts the limits on frame size that apply until the peer has passed the handshake.
  virtual void trust() = 0;

  /// Queues the header and the parts. The link drops its views of the parts when it is done with
  /// them, at the latest when it closes.
  virtual void send(const Frame& frame) = 0;

  /// Offers `buffer` for the first part of the incoming frame that names the id `loan`, in a
  /// reply's `loan` field or a request's `landing` field. The part is written to `buffer` if their
  /// sizes match. That frame ends the loan either way. The id must not be 0.
  virtual void lend(std::uint64_t loan, MutableBytes buffer) = 0;

  /// Ends a loan without involving the peer. Borrowed memory is not written once this returns.
  virtual void revoke(std::uint64_t loan) = 0;

  /// Sends what it can without blocking, revokes all loans, and stops calling the observer.
  virtual void close() = 0;

  /// Valid once a frame has arrived.
  virtual Origin origin() const = 0;

  virtual Sharing sharing() const { return Sharing::none; }

  /// Whether any bytes have arrived, or any backlog has been sent, since the last call. This keeps
  /// a slow link that is carrying a large frame from being mistaken for a dead one.
  virtual bool has_made_progress() { return false; }
};

/// Accepts links until it is destroyed.
class Listener {
 public:
  virtual ~Listener() = default;
  /// The bound address, with the actual port if port 0 was requested.
  virtual Address address() const = 0;
};

class Broker {
 public:
  using Accept = std::function<void(std::shared_ptr<Link>)>;
  enum class Reach : std::uint8_t { this_host, any_host };

  virtual ~Broker() = default;

  /// Checks that the broker can work on this host. A failure says what to change.
  virtual Status check() { return {}; }

  /// Returns `refused` if the address is reachable from further away than `reach` allows.
  virtual Result<std::unique_ptr<Listener>> listen(const Address& address, Reach reach,
                                                   Accept accept) = 0;

  /// The link accepts `send` at once. It breaks with `not_found` if the host reports that nobody
  /// listens there, with `system_error` if either end lacks a resource that the link needs, with
  /// `unreachable` on other network faults, and with `protocol_error` on a bad frame.
  virtual std::shared_ptr<Link> connect(const Address& address) = 0;

  BrokerCounters& counters() { return counters_; }

 private:
  BrokerCounters counters_;
};

}  // namespace shardwire

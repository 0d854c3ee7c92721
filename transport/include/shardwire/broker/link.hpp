// How frames get from one node to another. A broker and its links belong to one loop, and are
// used only on it. They never call back from inside a call made to them.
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
  std::string host;  ///< As seen from here.
  bool is_another_host = false;
};

/// How a link treats payloads and loans that lie in shared segments, as `Slots` do. It holds its
/// views of those until the request is answered, revoked or not, so their owner can tell when it
/// has to move to other pages.
enum class Sharing : std::uint8_t {
  none,        ///< Like any other memory.
  registered,  ///< A device reads and writes them, each as one run of bytes.
  mapped,      ///< The peer gets views of the same bytes.
};

/// A two-way stream of frames. It keeps their order, but may let one with a higher `priority` pass
/// those of other streams.
class Link {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_frame(Frame&& frame) = 0;
    /// The link has closed itself. Comes once, with the first error.
    virtual void on_broken(const Status& cause) = 0;
  };

  virtual ~Link() = default;

  /// Comes first. The observer must live until the link is closed or broken.
  virtual void start(Observer& observer) = 0;

  /// Lifts the limits that hold for a stranger's frames.
  virtual void trust() = 0;

  /// Queues the header and the parts. The link drops its views of the parts when it is done with
  /// them, at the latest when it closes.
  virtual void send(const Frame& frame) = 0;

  /// The first part of the frame that names this loan, as a reply's `loan` or a request's
  /// `landing`,
  /// lands in `buffer` if their sizes match. That frame ends the loan. No loan is 0.
  virtual void lend(std::uint64_t loan, MutableBytes buffer) = 0;

  /// Ends a loan, with no help from the peer. Borrowed memory is not written once this returns.
  virtual void revoke(std::uint64_t loan) = 0;

  /// Sends what it can without waiting, revokes all loans, and calls the observer no more.
  virtual void close() = 0;

  /// Known once a frame has arrived.
  virtual Origin origin() const = 0;

  virtual Sharing sharing() const { return Sharing::none; }

  /// Whether, since this was last asked, bytes have arrived, or bytes that were waiting for the
  /// peer have left. It keeps a slow link with a large frame from being taken for a dead one.
  virtual bool has_made_progress() { return false; }
};

/// Accepts links until it is destroyed.
class Listener {
 public:
  virtual ~Listener() = default;
  /// With the port that it got, if it asked for 0.
  virtual Address address() const = 0;
};

class Broker {
 public:
  using Accept = std::function<void(std::shared_ptr<Link>)>;
  enum class Reach : std::uint8_t { this_host, any_host };

  virtual ~Broker() = default;

  /// Whether it can work on this host, and if not what to change.
  virtual Status check() { return {}; }

  /// Gives `refused` for an address that reaches further than `reach`.
  virtual Result<std::unique_ptr<Listener>> listen(const Address& address, Reach reach,
                                                   Accept accept) = 0;

  /// The link takes frames at once. It breaks with `not_found` if the host says that nobody listens
  /// there, and with `system_error` if either end lacks what a link needs. Other faults of the
  /// network are `unreachable`, and a bad frame is a `protocol_error`.
  virtual std::shared_ptr<Link> connect(const Address& address) = 0;

  BrokerCounters& counters() { return counters_; }

 private:
  BrokerCounters counters_;
};

}  // namespace shardwire

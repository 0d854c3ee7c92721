#pragma once

#include <shardwire/rpc.hpp>

#include <atomic>
#include <mutex>
#include <vector>

#include "actors/call/call_owner.hpp"
#include "actors/call/shard_directory.hpp"
#include "storage/memory/recycler.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Upper bounds on the heap that a call, and each of its requests, uses besides its payload.
inline constexpr std::size_t call_overhead_bytes = 1536;
inline constexpr std::size_t part_overhead_bytes = 1024;

/// How many floats the worker actor copies or adds for one call before it lets other work run.
inline constexpr std::size_t floats_per_slice = std::size_t{1} << 20U;

/// To the actor that runs a call: end it early.
struct Cancel {
  Status cause() const {
    return {Code::cancelled,
            is_abandoned ? "the call's Rpc was destroyed" : "the call was cancelled"};
  }

  std::uint64_t call = 0;
  /// Nobody holds the call any more. A write or a save then goes on, without the caller's buffers.
  bool is_abandoned = false;
};

/// One of the requests that a call is made of.
struct Part {
  // Values of `shard` for the other destinations. A worker's is `first_worker` plus its rank.
  static constexpr std::size_t scheduler = -1;
  static constexpr std::size_t first_worker = std::size_t{1} << 32U;

  std::size_t shard = scheduler;
  Sharing sharing = Sharing::none;  ///< What the request assumes that its link can do.
  Outgoing request;                 ///< The worker actor adds the deadline and the continuation.
};

/// The state behind an `Rpc`. The caller's thread prepares it. From submission until it ends, only
/// the actor that runs it may call the methods under "For the actor".
class Call : public std::enable_shared_from_this<Call> {
 public:
  /// Decides which of the worker's earlier calls this one waits for.
  enum class Kind : std::uint8_t {
    read,
    write,  ///< Goes on if its Rpc is destroyed.
    flush,  ///< Waits for earlier writes, and fails if one of them has an unreported error.
    /// Waits for earlier writes, and fails without starting if one has an unreported error. Goes on
    /// if its Rpc is destroyed.
    save,
    step,          ///< As `save`, but also waits for earlier saves and calls on synchronous tables.
    after_writes,  ///< Waits for earlier writes and saves.
    collective,    ///< Run by the collective actor, not the worker actor.
  };

  Call(std::shared_ptr<CallOwner> owner, Kind kind,
       std::optional<std::chrono::milliseconds> timeout);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call();

  CallOwner& owner() const { return *owner_; }
  std::uint64_t id() const { return id_; }
  Kind kind() const { return kind_; }
  Time deadline() const { return deadline_; }
  bool writes() const { return kind_ == Kind::write || kind_ == Kind::step; }
  /// The start of its error messages, such as `pull from table "items"`.
  virtual std::string subject() const = 0;

  // Set before the call is submitted.
  CallLabel label;  ///< A call without a label is left out of the metrics.
  std::uint8_t priority = 0;
  bool is_synchronous = false;  ///< It uses a synchronous table, and so waits for earlier steps.
  bool is_mixed = false;        ///< It uses an asynchronous table as well.
  Shards scope_shards;          ///< What the `wire::Scope`s of its requests refer to.

  /// Takes room in the budget of in-flight bytes until the call ends. Blocks until there is room.
  Status reserve(std::size_t bytes);
  /// Runs under the session's lock, and so in the order of the ids.
  virtual void on_submit() {}
  void set_id(std::uint64_t id) { id_ = id; }

  // For Rpc, from any thread.
  void hold() { ++holders_; }
  /// Releasing the last hold abandons the call, unless it has a continuation.
  void release();
  bool ended() const { return ended_; }
  bool has_let_go() const { return has_let_go_; }
  /// Valid once the call has ended.
  const Status& status() const { return status_; }
  /// Notes that the user has got the status, so that no flush needs to report it.
  void mark_seen() { seen_.store(true, std::memory_order_relaxed); }
  void then(std::function<void(Status)> continuation);

  // For the actor.
  std::unique_ptr<Timeline::Phases> phases;  ///< Set only if the worker has a timeline.
  RecycledVector<Part> take_parts() { return std::exchange(parts_, {}); }
  /// Takes the successful reply to a part.
  virtual Status absorb(std::size_t /*part*/, Frame& /*reply*/) { return {}; }
  /// Takes a part's failure. Returns whether to await the other parts even if that peer is silent.
  virtual bool goes_on_after(std::size_t /*part*/, const Status& /*failure*/) { return false; }
  /// What to send to the scheduler if the call is given up, if anything.
  virtual std::optional<wire::Header> cancellation(const Status& /*cause*/,
                                                   bool /*was_sent*/) const {
    return std::nullopt;
  }
  /// Whether a failure must say if the call may have taken effect.
  virtual bool has_effects() const { return writes(); }
  /// Takes over the unreported error of an earlier write, which this call must then report.
  Status take_unseen_failure();

  // Work that grows with the size of a call would stop the worker's heartbeats. So these two do one
  // slice of it at a time, and return whether all is done.
  /// Fills the caller's output, once all parts have succeeded.
  virtual bool finish_slice() { return true; }
  /// Copies the caller's input that has not been sent yet. Call it before `let_go`.
  virtual bool copy_input_slice() { return true; }

  /// Stops using the caller's memory. The call goes on.
  void let_go();
  /// The caller's thread may also call this, instead of submitting the call.
  void end(Status status);
  /// Ends a call that was sent as a part of `whole`, and has no Rpc of its own.
  void end_within(const Call& whole, const Status& status);

 protected:
  virtual void return_buffers() {}
  /// Runs just before other threads can see that the call has ended.
  virtual void conclude(const Status& /*status*/) {}

  /// An upper bound on the heap, besides `bytes` of payload, for sending `keys` to the shards. Each
  /// request also carries `bytes_per_part`.
  std::size_t overhead_for(std::size_t keys, std::size_t bytes,
                           std::size_t bytes_per_part = 0) const;

  /// Returns the new part's request, for the caller to fill in.
  Outgoing& add_part(std::size_t shard, Sharing sharing = Sharing::none) {
    Part& part = parts_.emplace_back();
    part.shard = shard;
    part.sharing = sharing;
    return part.request;
  }

 private:
  void record(const Call& whole, const Status& status) const;
  void add_to(Timeline& timeline, const Status& status);
  void run_later(std::function<void(Status)> continuation);
  void report_if_unseen();

  std::shared_ptr<CallOwner> owner_;
  std::uint64_t id_ = 0;
  Kind kind_;
  Time started_;
  Time deadline_;
  std::size_t reserved_bytes_ = 0;
  RecycledVector<Part> parts_;

  std::atomic<bool> ended_ = false;
  std::atomic<bool> has_let_go_ = false;
  std::mutex mutex_;
  Status status_;
  std::atomic<int> holders_ = 0;
  bool must_be_seen_;  // If it fails and nobody looks, the next flush reports the error.
  std::atomic<bool> seen_ = false;
  std::vector<std::function<void(Status)>> continuations_;
};

}  // namespace shardwire

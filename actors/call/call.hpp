#pragma once

#include <shardwire/rpc.hpp>

#include <atomic>
#include <mutex>
#include <vector>

#include "actors/monitor/call_tally.hpp"
#include "storage/memory/recycler.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

class Session;

/// The heap that a call, and each of its requests, takes besides what it carries. A test checks
/// that these cover it.
inline constexpr std::size_t call_overhead_bytes = 1536;
inline constexpr std::size_t part_overhead_bytes = 1024;

/// How many floats the worker actor copies or adds for one call before it lets other work run.
inline constexpr std::size_t floats_per_slice = std::size_t{1} << 20U;

/// One of the requests that a call is made of.
struct Part {
  static constexpr std::size_t scheduler = -1;
  /// Plus a rank, in place of a shard.
  static constexpr std::size_t first_worker = std::size_t{1} << 32U;

  std::size_t shard = scheduler;
  Sharing sharing = Sharing::none;  ///< What it counts on its link to do.
  Outgoing request;                 ///< The worker actor adds its deadline and its tag.
};

/// The state behind an `Rpc`. The caller's thread prepares it. From submission until it ends, the
/// worker actor alone calls the methods under "For the worker actor".
class Call : public std::enable_shared_from_this<Call> {
 public:
  enum class Kind : std::uint8_t {
    read,
    write,         ///< Outlives its Rpc, and is waited for by the next four kinds.
    step,          ///< A write that waits as a save does, and also for saves and synchronous reads.
    flush,         ///< Starts when the earlier writes have ended. Reports an error that nobody saw.
    save,          ///< Starts then too, unless there is such an error. Outlives its Rpc.
    after_writes,  ///< Starts when the earlier writes and saves have ended.
    collective,    ///< Goes to the collective actor, which alone calls the methods below.
  };

  Call(std::shared_ptr<Session> session, Kind kind,
       std::optional<std::chrono::milliseconds> timeout);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call();

  Session& session() const { return *session_; }
  std::uint64_t id() const { return id_; }
  Kind kind() const { return kind_; }
  Time deadline() const { return deadline_; }
  /// Opens error messages: `pull from table "items"`.
  virtual std::string subject() const = 0;

  /// Whoever makes the call sets these. One that has no label is not counted.
  CallLabel label;
  std::uint8_t priority = 0;
  bool is_synchronous = false;  ///< It is on such a table, and so waits for earlier steps.
  bool is_mixed = false;        ///< It is on an asynchronous table too.

  bool writes() const { return kind_ == Kind::write || kind_ == Kind::step; }
  /// Takes room in the in-flight budget until it ends, and waits for that if need be.
  Status reserve(std::size_t bytes);

  /// Runs as the call gets its id, and so in the order of the ids.
  virtual void on_submit() {}

  // For Rpc, from any thread.

  void hold() { ++holders_; }
  /// The last holder to go abandons the call, unless it has a continuation.
  void release();
  bool ended() const { return ended_; }
  bool has_let_go() const { return has_let_go_; }
  /// Once it has ended.
  const Status& status() const { return status_; }
  /// Someone knows how it ended, so no flush need report it.
  void mark_seen() { seen_.store(true, std::memory_order_relaxed); }
  void then(std::function<void(Status)> continuation);

  // For the worker actor.

  RecycledVector<Part> take_parts() { return std::exchange(parts_, {}); }
  /// Takes the successful reply to a part.
  virtual Status absorb(std::size_t /*part*/, Frame& /*reply*/) { return {}; }
  /// Takes a part's failure. If false, one whose peer did not answer ends the call at once.
  virtual bool goes_on_after(std::size_t /*part*/, const Status& /*failure*/) { return false; }
  /// What to tell the scheduler if the call is given up, if anything.
  virtual std::optional<Frame> retraction(const Status& /*cause*/, bool /*started*/) const {
    return std::nullopt;
  }
  /// Whether a failure must say if it took effect.
  virtual bool changes_things() const { return writes(); }
  /// That of an earlier write, which this call then reports.
  Status take_unseen_failure();
  // Work that grows with the size of a call would stop the worker's heartbeats. So these two do a
  // slice of it at a time, and return whether it is done.

  /// Completes the caller's output, once all parts have succeeded.
  virtual bool finish_slice() { return true; }
  /// Copies the borrowed input that has not left yet, ahead of `let_go`.
  virtual bool copy_input_slice() { return true; }

  /// Goes on without the caller's memory.
  void let_go();
  /// Also for the caller's thread, in place of submitting the call.
  void end(Status status);
  /// Ends a call that another has carried, and that nobody holds.
  void end_within(const Call& whole, const Status& status);

 protected:
  virtual void return_buffers() {}
  /// The last thing before the call is seen to have ended.
  virtual void conclude(const Status& /*status*/) {}

  /// What a call that spreads so many keys and bytes over the shards holds besides those bytes.
  /// Each of its requests also carries `bytes_per_part`.
  std::size_t overhead_for(std::size_t keys, std::size_t bytes,
                           std::size_t bytes_per_part = 0) const;

  /// Returns its request, to be filled in.
  Outgoing& add_part(std::size_t shard, Sharing sharing = Sharing::none) {
    Part& part = parts_.emplace_back();
    part.shard = shard;
    part.sharing = sharing;
    return part.request;
  }

 private:
  friend class Session;

  void record(const Call& whole, const Status& status) const;
  void run_later(std::function<void(Status)> continuation);
  void report_if_unseen();

  std::shared_ptr<Session> session_;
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
  bool must_be_seen_;  // Its failure is that of a write.
  std::atomic<bool> seen_ = false;
  std::vector<std::function<void(Status)>> continuations_;
};

}  // namespace shardwire

#pragma once

#include <unordered_map>

#include "transport/rdma/receive_slots.hpp"
#include "transport/watch.hpp"

namespace shardwire::rdma {

/// A completion queue that serves many queue pairs. An overrun would be fatal to them all, so each
/// reserves an entry for every work request that it can have posted.
class CompletionQueue {
 public:
  /// The owner of a queue pair. Its methods must not throw, poll, or remove a queue pair.
  class Client {
   public:
    virtual ~Client() = default;
    /// `shared` holds the message's bytes if it arrived in the shared receive queue.
    virtual void on_completion(const ibv_wc& completion, std::span<const std::byte> shared) = 0;
    /// Called after each batch of `on_completion` calls.
    virtual void after_completions() = 0;
    /// The completion queue or the shared receive queue has failed for good.
    virtual void on_queue_failure(const Status& cause) = 0;
  };

  /// Queue pairs may reserve up to `capacity - shared_receives` entries. Throws `Error`.
  CompletionQueue(AsioLoop& loop, ibv_context& device, std::uint32_t capacity,
                  std::uint32_t shared_receives);
  CompletionQueue(const CompletionQueue&) = delete;
  CompletionQueue& operator=(const CompletionQueue&) = delete;

  ibv_cq& handle() const { return *queue_; }
  bool has_room(std::uint32_t entries) const { return !failed_ && entries <= free_entries_; }

  /// `shared` is null if the queue pair has its own receives. All others must pass the same object.
  void add(const ibv_qp& pair, std::uint32_t entries, ReceiveSlots* shared,
           std::weak_ptr<Client> client);
  void remove(const ibv_qp& pair);

  /// Dispatches one batch of completions to their clients. Returns whether there were any.
  bool poll();
  /// Dispatches all completions that have arrived so far.
  void drain();
  /// Makes the next completion wake the loop. Earlier completions do not, so poll again afterwards.
  void arm();

 private:
  struct Member {
    std::uint32_t entries;
    std::weak_ptr<Client> client;
  };

  void await_event();
  void dispatch(std::span<const ibv_wc> completions);
  void fail_all(const Status& cause);

  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> queue_;
  Watch watch_;
  std::uint32_t capacity_;
  std::uint32_t free_entries_;
  std::uint32_t removed_entries_ = 0;  // Of removed queue pairs. Freed by the next empty poll.
  std::unordered_map<std::uint32_t, Member> members_;  // By queue pair number.
  ReceiveSlots* shared_ = nullptr;
  bool armed_ = false;
  bool failed_ = false;
};

}  // namespace shardwire::rdma

#include "transport/rdma/completion_queue.hpp"

#include <array>

namespace shardwire::rdma {
namespace {

constexpr std::uint32_t completions_per_poll = 16;

}  // namespace

CompletionQueue::CompletionQueue(AsioLoop& loop, ibv_context& device, std::uint32_t capacity,
                                 std::uint32_t shared_receives)
    : channel_(own(verbs().create_comp_channel(&device), "ibv_create_comp_channel")),
      queue_(own(verbs().create_cq(&device, static_cast<int>(capacity), nullptr, channel_.get(), 0),
                 "ibv_create_cq (is `ulimit -l` too low?)")),
      watch_(loop, channel_->fd),
      capacity_(capacity),
      free_entries_(capacity - shared_receives) {
  await_event();
}

void CompletionQueue::add(const ibv_qp& pair, std::uint32_t entries, ReceiveSlots* shared,
                          std::weak_ptr<Client> client) {
  members_[pair.qp_num] = {entries, std::move(client)};
  free_entries_ -= entries;
  if (shared != nullptr) shared_ = shared;
}

void CompletionQueue::remove(const ibv_qp& pair) {
  if (const auto member = members_.extract(pair.qp_num)) {
    removed_entries_ += member.mapped().entries;
  }
}

bool CompletionQueue::poll() try {
  if (failed_) return false;
  std::array<ibv_wc, completions_per_poll> all;
  const int count = ibv_poll_cq(queue_.get(), all.size(), all.data());
  require_posted(count < 0 ? EIO : 0, "ibv_poll_cq");
  if (count == 0) {
    free_entries_ += std::exchange(removed_entries_, 0);
    return false;
  }
  dispatch(std::span(all).first(count));
  return true;
} catch (const Error& error) {
  fail_all(error.status());
  return true;
}

void CompletionQueue::dispatch(std::span<const ibv_wc> completions) {
  std::array<std::shared_ptr<Client>, completions_per_poll> clients;
  std::size_t count = 0;
  for (const ibv_wc& completion : completions) {
    // A shared receive is posted again even if its queue pair has failed or is gone.
    std::span<const std::byte> sent;
    if ((completion.wr_id & ReceiveSlots::shared_flag) != 0) sent = shared_->take(completion);
    const auto member = members_.find(completion.qp_num);
    auto client = member == members_.end() ? nullptr : member->second.client.lock();
    if (!client) continue;
    client->on_completion(completion, sent);
    if (count == 0 || clients[count - 1] != client) clients[count++] = std::move(client);
  }
  if (shared_ != nullptr) shared_->repost();
  for (const auto& client : std::span(clients).first(count)) client->after_completions();
}

// Bounded, since other queue pairs may go on adding completions.
void CompletionQueue::drain() {
  for (std::uint32_t taken = 0; taken < capacity_ && poll();) taken += completions_per_poll;
}

void CompletionQueue::arm() try {
  if (failed_ || std::exchange(armed_, true)) return;
  require_posted(ibv_req_notify_cq(queue_.get(), 0), "ibv_req_notify_cq");
} catch (const Error& error) {
  fail_all(error.status());
}

void CompletionQueue::fail_all(const Status& cause) {
  failed_ = true;
  for (const auto& [number, member] : members_) {
    if (const auto client = member.client.lock()) client->on_queue_failure(cause);
  }
}

// The loop polls the queue whenever it wakes, so this only has to acknowledge the event.
void CompletionQueue::await_event() {
  watch_.when_readable([this] {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (verbs().get_cq_event(channel_.get(), &queue, &context) == 0) {
      verbs().ack_cq_events(queue, 1);
      armed_ = false;
    }
    await_event();
  });
}

}  // namespace shardwire::rdma

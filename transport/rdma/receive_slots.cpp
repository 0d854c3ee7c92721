#include "transport/rdma/receive_slots.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace shardwire::rdma {

ReceiveSlots::ReceiveSlots(std::span<std::byte> memory, const Registration& registration,
                           std::size_t slot_bytes, std::uint64_t flag, Post post)
    : memory_(memory),
      registration_(registration),
      slot_bytes_(slot_bytes),
      flag_(flag),
      post_(std::move(post)),
      taken_(memory.size() / slot_bytes) {
  std::iota(taken_.begin(), taken_.end(), 0);
}

std::span<const std::byte> ReceiveSlots::take(const ibv_wc& completion) {
  const std::uint64_t slot = taken_.emplace_back(completion.wr_id & ~flag_);
  const bool was_sent = completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RECV;
  return memory_.subspan(slot * slot_bytes_, was_sent ? completion.byte_len : 0);
}

void ReceiveSlots::repost() {
  constexpr std::size_t batch = 16;
  while (!taken_.empty()) {
    const std::size_t count = std::min(taken_.size(), batch);
    std::array<ibv_recv_wr, batch> requests;
    std::array<ibv_sge, batch> pieces;
    for (std::size_t i = 0; i < count; ++i, taken_.pop_back()) {
      const std::uint64_t slot = taken_.back();
      pieces[i] = registration_.piece(memory_.subspan(slot * slot_bytes_, slot_bytes_));
      requests[i] = {slot | flag_, i + 1 < count ? &requests[i + 1] : nullptr, &pieces[i], 1};
    }
    ibv_recv_wr* refused = nullptr;
    require_posted(post_(requests.data(), &refused), "cannot post a receive");
  }
}

}  // namespace shardwire::rdma

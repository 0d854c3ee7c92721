#pragma once

#include "transport/rdma/receive_slots.hpp"

namespace shardwire::rdma {

/// Memory that many links of a loop share: a shared receive queue, and blocks to send from. Its
/// size does not depend on the number of links.
///
/// Links give out more credits than the queue has receives. When it is empty, the device answers
/// "receiver not ready", and the peer's device sends the message again a moment later.
class SharedBuffers {
 public:
  static constexpr std::uint32_t max_receives = 512;
  static constexpr std::size_t block_bytes = std::size_t{16} << 10U;

  /// Each direction gets half of `memory`, and a receive `least_receive_bytes` or more. Can throw.
  SharedBuffers(ibv_pd& protection, Buffer memory, std::size_t least_receive_bytes);
  SharedBuffers(const SharedBuffers&) = delete;
  SharedBuffers& operator=(const SharedBuffers&) = delete;

  ibv_srq& queue() const { return *queue_; }
  ReceiveSlots& receives() { return receives_; }
  const Registration& registration() const { return memory_.registration; }

  struct GiveBack {
    SharedBuffers* owner;
    void operator()(std::byte* block) const { owner->free_blocks_.push_back(block); }
  };
  using Block = std::unique_ptr<std::byte, GiveBack>;

  /// Null if all blocks are in use. The block must not outlive this object.
  Block take_block();

 private:
  Buffer memory_;
  Owned<ibv_srq> queue_;
  ReceiveSlots receives_;
  std::vector<std::byte*> free_blocks_;
};

}  // namespace shardwire::rdma

#pragma once

#include <functional>
#include <vector>

#include "transport/rdma/buffer.hpp"

namespace shardwire::rdma {

/// Registered memory in equal slots, for one receive queue: a link's own or the shared one.
class ReceiveSlots {
 public:
  /// Bits of a receive's `wr_id` that name its queue, since a failed completion has no opcode.
  static constexpr std::uint64_t own_flag = std::uint64_t{1} << 63U;
  static constexpr std::uint64_t shared_flag = std::uint64_t{1} << 62U;

  /// Posts a chain of receives, and returns 0 or an `errno` value.
  using Post = std::function<int(ibv_recv_wr* first, ibv_recv_wr** refused)>;

  /// No slot is posted until `repost`. The registration must outlive this.
  ReceiveSlots(std::span<std::byte> memory, const Registration& registration,
               std::size_t slot_bytes, std::uint64_t flag, Post post);

  std::size_t slot_bytes() const { return slot_bytes_; }

  /// Takes the slot of a completion, failed or not. Returns the received bytes, which stay valid
  /// until `repost`. They are empty for an RDMA write.
  std::span<const std::byte> take(const ibv_wc& completion);

  /// Posts the slots that were taken. Throws `Error`.
  void repost();

 private:
  std::span<std::byte> memory_;
  const Registration& registration_;
  std::size_t slot_bytes_;
  std::uint64_t flag_;
  Post post_;
  std::vector<std::uint64_t> taken_;
};

}  // namespace shardwire::rdma

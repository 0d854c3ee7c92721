#include "transport/rdma/shared_buffers.hpp"

#include <algorithm>

namespace shardwire::rdma {
namespace {

Owned<ibv_srq> create_receive_queue(ibv_pd& protection) {
  ibv_srq_init_attr wanted{};
  wanted.attr.max_wr = SharedBuffers::max_receives;
  wanted.attr.max_sge = 1;
  return own(verbs().create_srq(&protection, &wanted), "ibv_create_srq");
}

}  // namespace

SharedBuffers::SharedBuffers(ibv_pd& protection, Buffer memory, std::size_t least_receive_bytes)
    : memory_(std::move(memory)),
      queue_(create_receive_queue(protection)),
      receives_(memory_.bytes.span().first(memory_.bytes.size() / 2), memory_.registration,
                std::max(memory_.bytes.size() / 2 / max_receives, least_receive_bytes),
                ReceiveSlots::shared_flag, [this](ibv_recv_wr* first, ibv_recv_wr** refused) {
                  return ibv_post_srq_recv(queue_.get(), first, refused);
                }) {
  const std::size_t size = memory_.bytes.size();
  for (std::size_t offset = size / 2; offset + block_bytes <= size; offset += block_bytes) {
    free_blocks_.push_back(memory_.bytes.data() + offset);
  }
  receives_.repost();
}

SharedBuffers::Block SharedBuffers::take_block() {
  if (free_blocks_.empty()) return {};
  Block block(free_blocks_.back(), {this});
  free_blocks_.pop_back();
  return block;
}

}  // namespace shardwire::rdma

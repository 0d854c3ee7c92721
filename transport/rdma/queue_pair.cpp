#include "transport/rdma/queue_pair.hpp"

#include <algorithm>

namespace shardwire::rdma {
namespace {

constexpr std::uint32_t wanted_inline_bytes = 256;
constexpr std::uint8_t not_ready_delay = 14;  // InfiniBand's code for 1.28 ms.

std::uint32_t depth_within(const ibv_device_attr& limits, std::uint32_t wanted) {
  const std::uint32_t depth = std::min(wanted, static_cast<std::uint32_t>(limits.max_qp_wr));
  if (depth < link_credits)
    throw Error({Code::system_error, "the RDMA device's send queues are too short"});
  return depth;
}

}  // namespace

QueuePair::QueuePair(std::shared_ptr<Domain> domain, rdma_cm_id& id, LinkPlan plan,
                     std::weak_ptr<CompletionQueue::Client> client)
    : domain_(std::move(domain)),
      id_(id),
      plan_(std::move(plan)),
      depth_(depth_within(domain_->limits(), plan_.send_depth)),
      own_receives_(shares_receives() ? 0 : link_credits),
      max_message_bytes_(std::max<std::size_t>(query_port(id).max_msg_sz, small_send_bytes)),
      memory_(domain_->make_buffer(plan_.stage_bytes + (own_receives_ * small_send_bytes),
                                   std::min(plan_.stage_bytes, Domain::least_ring_bytes) +
                                       (own_receives_ * small_send_bytes),
                                   IBV_ACCESS_LOCAL_WRITE)),
      stage_bytes_(memory_.bytes.size() - (own_receives_ * small_send_bytes)),
      receives_(memory_.bytes.span().subspan(stage_bytes_), memory_.registration, small_send_bytes,
                ReceiveSlots::own_flag,
                [this](ibv_recv_wr* first, ibv_recv_wr** refused) {
                  return ibv_post_recv(id_.qp, first, refused);
                }),
      completions_(domain_->completion_queue_for(depth_ + own_receives_)) {
  batch_.reserve(depth_);
  pieces_.reserve(depth_);  // No reallocation: work requests point into both vectors.
  create();
  try {
    receives_.repost();
    completions_.add(*id_.qp, depth_ + own_receives_,
                     shares_receives() ? &plan_.shared->receives() : nullptr, std::move(client));
  } catch (...) {
    verbs().destroy_qp(&id_);
    throw;
  }
}

// Devices do not report their inline limit, so halve the request until it is accepted.
void QueuePair::create() {
  for (std::uint32_t inline_bytes = wanted_inline_bytes;; inline_bytes /= 2) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = &completions_.handle();
    wanted.srq = shares_receives() ? &plan_.shared->queue() : nullptr;
    wanted.qp_type = IBV_QPT_RC;
    wanted.cap = {depth_, own_receives_, 1, shares_receives() ? 0U : 1U, inline_bytes};
    if (verbs().create_qp(&id_, &domain_->protection(), &wanted) == 0) {
      max_inline_bytes_ = wanted.cap.max_inline_data;
      return;
    }
    require(inline_bytes != 0, "rdma_create_qp (is `ulimit -l` too low?)");
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded rdma-core.
QueuePair::~QueuePair() {
  completions_.remove(*id_.qp);
  verbs().disconnect(&id_);
  verbs().destroy_qp(&id_);
}

void QueuePair::allow_remote_writes(bool allowed) const {
  ibv_qp_attr change{};
  change.qp_access_flags = allowed ? IBV_ACCESS_REMOTE_WRITE : 0;
  require_posted(verbs().modify_qp(id_.qp, &change, IBV_QP_ACCESS_FLAGS), "ibv_modify_qp");
}

void QueuePair::ask_for_quick_retries() const {
  if (!shares_receives()) return;
  ibv_qp_attr change{};
  change.min_rnr_timer = not_ready_delay;
  require_posted(verbs().modify_qp(id_.qp, &change, IBV_QP_MIN_RNR_TIMER), "ibv_modify_qp");
}

std::size_t QueuePair::receive_bytes() const {
  return shares_receives() ? plan_.shared->receives().slot_bytes() : receives_.slot_bytes();
}

std::span<std::byte> QueuePair::own_stage() const {
  const std::size_t offset = staged_ % stage_bytes_;
  const std::size_t free = stage_bytes_ - (staged_ - unstaged_);
  return memory_.bytes.span().subspan(offset, std::min(free, stage_bytes_ - offset));
}

// Links to frozen peers may hold all the shared blocks. A link then uses its own staging buffer.
std::span<std::byte> QueuePair::stage(std::size_t wanted) {
  std::span<std::byte> room = own_stage();
  const bool needs_block = shares_receives() && wanted > std::max(room.size(), small_send_bytes);
  block_ = needs_block ? plan_.shared->take_block() : nullptr;
  if (block_) room = {block_.get(), SharedBuffers::block_bytes};
  return room.first(std::min(room.size(), wanted));
}

void QueuePair::send(std::size_t size, std::uint32_t immediate, std::optional<Target> target) {
  domain_->counters().copied_bytes += size;
  if (block_) {
    const ibv_sge piece = plan_.shared->registration().piece({block_.get(), size});
    return add_message(piece, immediate, target, {.block = std::move(block_)});
  }
  const ibv_sge piece = memory_.registration.piece(own_stage().first(size));
  staged_ += size;
  add_message(piece, immediate, target, {.staged_bytes = size});
}

void QueuePair::send(Bytes source, const Registration& registration, std::uint32_t immediate,
                     std::optional<Target> target) {
  const ibv_sge piece = registration.piece(source.span());
  add_message(piece, immediate, target, {.source = std::move(source)});
}

void QueuePair::add_message(ibv_sge piece, std::uint32_t immediate, std::optional<Target> target,
                            InFlight held) {
  ibv_send_wr& request =
      add(target ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM, piece, std::move(held));
  request.imm_data = htonl(immediate);
  if (target) request.wr.rdma = {target->address, target->key};
}

ibv_send_wr& QueuePair::add(ibv_wr_opcode opcode, ibv_sge piece, InFlight held) {
  ++unsignalled_.requests;
  unsignalled_.staged_bytes += held.staged_bytes;
  unsignalled_.holds_others_memory |= !held.source.empty() || held.block != nullptr;
  in_flight_.push_back(std::move(held));

  ibv_send_wr& request = batch_.emplace_back();
  if (batch_.size() > 1) batch_[batch_.size() - 2].next = &request;
  request.wr_id = completed_ + in_flight_.size();
  request.opcode = opcode;
  request.sg_list = &pieces_.emplace_back(piece);
  request.num_sge = piece.length == 0 ? 0 : 1;
  if (piece.length != 0 && piece.length <= max_inline_bytes_) request.send_flags = IBV_SEND_INLINE;
  // Only a completion frees queue entries and staging space, so request one before either runs out.
  if (unsignalled_.requests >= depth_ / 4 || unsignalled_.staged_bytes >= stage_bytes_ / 4) {
    signal_last();
  }
  return request;
}

void QueuePair::signal_last() {
  batch_.back().send_flags |= IBV_SEND_SIGNALED;
  unsignalled_ = {};
}

void QueuePair::post() {
  if (batch_.empty()) return;
  if (unsignalled_.holds_others_memory) signal_last();
  domain_->counters().work_requests += batch_.size();
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(id_.qp, batch_.data(), &refused);
  batch_.clear();
  pieces_.clear();
  require_posted(error, "ibv_post_send");
}

// If the last request is unsignalled, adds an empty write, which needs no key and uses no receive.
void QueuePair::post_last() {
  if (unsignalled_.requests != 0) {
    add(IBV_WR_RDMA_WRITE, {}, {});
    signal_last();
  }
  post();
}

std::optional<QueuePair::Arrival> QueuePair::complete(const ibv_wc& completion,
                                                      std::span<const std::byte> shared) {
  if (completion.status != IBV_WC_SUCCESS) {
    throw Error({Code::unreachable, verbs().wc_status_str(completion.status)});
  }
  const bool is_own_receive = (completion.wr_id & ReceiveSlots::own_flag) != 0;
  if (is_own_receive || (completion.wr_id & ReceiveSlots::shared_flag) != 0) {
    const bool has_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
    return Arrival{has_immediate ? ntohl(completion.imm_data) : 0, completion.byte_len,
                   is_own_receive ? receives_.take(completion) : shared};
  }
  for (; completed_ < completion.wr_id; ++completed_, in_flight_.pop_front()) {
    unstaged_ += in_flight_.front().staged_bytes;
  }
  return std::nullopt;
}

}  // namespace shardwire::rdma

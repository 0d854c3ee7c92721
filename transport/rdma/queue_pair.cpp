#include "transport/rdma/queue_pair.hpp"

#include <algorithm>
#include <array>

#include "proto/failure.hpp"

namespace shardwire::rdma {
namespace {

constexpr int wanted_depth = 128;
constexpr std::uint32_t wanted_inline_bytes = 256;
constexpr std::size_t receive_bytes = QueuePair::receives * QueuePair::max_send_bytes;
constexpr int completions_per_poll = 16;
// A failed completion has no valid opcode, so its id must tell which queue it is from.
constexpr std::uint64_t receive_flag = std::uint64_t{1} << 63U;

std::uint32_t depth_within(const ibv_device_attr& limits) {
  constexpr int receives = QueuePair::receives;
  const int depth = std::min({wanted_depth, limits.max_qp_wr, limits.max_cqe - receives});
  if (depth < receives) throw Error({Code::system_error, "the device's queues are too short"});
  return depth;
}

ibv_sge piece_of(const std::byte* bytes, std::size_t size, const Registration& registration) {
  return {reinterpret_cast<std::uintptr_t>(bytes), static_cast<std::uint32_t>(size),
          registration.local_key()};
}

void require_posted(int error, const char* call) {
  if (error != 0) throw Error({Code::unreachable, system_failure(call, error).message()});
}

}  // namespace

// The completion queue has room for every work request, so it cannot overrun.
QueuePair::QueuePair(AsioLoop& loop, std::shared_ptr<Domain> domain, rdma_cm_id& id)
    : domain_(std::move(domain)),
      id_(id),
      depth_(depth_within(domain_->limits())),
      max_write_bytes_(std::max<std::size_t>(query_port(id).max_msg_sz, max_send_bytes)),
      memory_(domain_->make_buffer(domain_->ring_bytes() + receive_bytes,
                                   Domain::least_ring_bytes + receive_bytes,
                                   IBV_ACCESS_LOCAL_WRITE)),
      stage_bytes_(memory_.bytes.size() - receive_bytes),
      channel_(own(verbs().create_comp_channel(id.verbs), "ibv_create_comp_channel")),
      completions_(own(verbs().create_cq(id.verbs, static_cast<int>(depth_ + receives), nullptr,
                                         channel_.get(), 0),
                       "ibv_create_cq")),
      watch_(loop, channel_->fd) {
  batch_.reserve(depth_);
  pieces_.reserve(depth_);  // Work requests point into both.
  await_completion();
  create(id);
}

// No device tells how much it can inline, except by refusing more.
void QueuePair::create(rdma_cm_id& id) {
  for (std::uint32_t inline_bytes = wanted_inline_bytes;; inline_bytes /= 2) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.qp_type = IBV_QPT_RC;
    wanted.cap = {depth_, receives, 1, 1, inline_bytes};
    if (verbs().create_qp(&id, &domain_->protection(), &wanted) == 0) {
      max_inline_bytes_ = wanted.cap.max_inline_data;
      break;
    }
    require(inline_bytes != 0, "rdma_create_qp (is `ulimit -l` too low?)");
  }
  try {
    for (std::uint64_t slot = 0; slot < receives; ++slot) post_receives({&slot, 1});
  } catch (const Error&) {
    verbs().destroy_qp(&id);
    throw;
  }
}

QueuePair::~QueuePair() {
  verbs().disconnect(&id_);
  verbs().destroy_qp(&id_);
}

void QueuePair::allow_remote_writes(bool allowed) const {
  ibv_qp_attr change{};
  change.qp_access_flags = allowed ? IBV_ACCESS_REMOTE_WRITE : 0;
  require_posted(verbs().modify_qp(id_.qp, &change, IBV_QP_ACCESS_FLAGS), "ibv_modify_qp");
}

std::span<std::byte> QueuePair::stage() const {
  const std::size_t offset = staged_ % stage_bytes_;
  const std::size_t free = stage_bytes_ - (staged_ - unstaged_);
  return memory_.bytes.span().subspan(offset, std::min(free, stage_bytes_ - offset));
}

void QueuePair::send(std::size_t size, std::uint32_t immediate) {
  add_staged(IBV_WR_SEND_WITH_IMM, immediate, size);
}

void QueuePair::write(std::size_t size, Target target, std::uint32_t immediate) {
  add_staged(IBV_WR_RDMA_WRITE_WITH_IMM, immediate, size).wr.rdma = {target.address, target.key};
}

void QueuePair::write(Bytes source, const Registration& its, Target target,
                      std::uint32_t immediate) {
  const ibv_sge piece = piece_of(source.data(), source.size(), its);
  add(IBV_WR_RDMA_WRITE_WITH_IMM, immediate, piece, {0, std::move(source)}).wr.rdma = {
      target.address, target.key};
}

ibv_send_wr& QueuePair::add_staged(ibv_wr_opcode opcode, std::uint32_t immediate,
                                   std::size_t size) {
  const ibv_sge piece = piece_of(stage().data(), size, memory_.registration);
  staged_ += size;
  domain_->counters().copied_bytes += size;
  return add(opcode, immediate, piece, {size, {}});
}

ibv_send_wr& QueuePair::add(ibv_wr_opcode opcode, std::uint32_t immediate, ibv_sge piece,
                            UnderWay keeps) {
  ++unsignalled_.requests;
  unsignalled_.staged_bytes += keeps.staged_bytes;
  unsignalled_.holds_view |= !keeps.source.empty();
  under_way_.push_back(std::move(keeps));

  ibv_send_wr& request = batch_.emplace_back();
  if (batch_.size() > 1) batch_[batch_.size() - 2].next = &request;
  request.wr_id = completed_ + under_way_.size();
  request.opcode = opcode;
  request.imm_data = htonl(immediate);
  request.sg_list = &pieces_.emplace_back(piece);
  request.num_sge = piece.length == 0 ? 0 : 1;
  if (piece.length != 0 && piece.length <= max_inline_bytes_) request.send_flags = IBV_SEND_INLINE;
  // Only a completion frees the queue and the stage, so one must come before either is full.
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
  if (unsignalled_.holds_view) signal_last();
  domain_->counters().work_requests += batch_.size();
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(id_.qp, batch_.data(), &refused);
  batch_.clear();
  pieces_.clear();
  require_posted(error, "ibv_post_send");
}

// An empty write needs no key and takes no receive.
void QueuePair::post_last() {
  if (unsignalled_.requests != 0) {
    add(IBV_WR_RDMA_WRITE, 0, {}, {});
    signal_last();
  }
  post();
}

void QueuePair::post_receives(std::span<const std::uint64_t> slots) const {
  if (slots.empty()) return;
  std::array<ibv_recv_wr, completions_per_poll> requests{};
  std::array<ibv_sge, completions_per_poll> pieces{};
  for (std::size_t i = 0; i < slots.size(); ++i) {
    pieces[i] = piece_of(memory_.bytes.data() + stage_bytes_ + (slots[i] * max_send_bytes),
                         max_send_bytes, memory_.registration);
    requests[i] = {slots[i] | receive_flag, i + 1 < slots.size() ? &requests[i + 1] : nullptr,
                   &pieces[i], 1};
  }
  ibv_recv_wr* refused = nullptr;
  require_posted(ibv_post_recv(id_.qp, requests.data(), &refused), "ibv_post_recv");
}

int QueuePair::poll(const std::function<void(const Arrival&)>& take, std::uint32_t& reposted) {
  std::array<ibv_wc, completions_per_poll> all;
  const int count = ibv_poll_cq(completions_.get(), all.size(), all.data());
  require_posted(count < 0 ? EIO : 0, "ibv_poll_cq");
  std::array<std::uint64_t, completions_per_poll> slots;
  std::uint32_t taken = 0;
  for (const ibv_wc& it : std::span(all).first(count)) {
    if (it.status != IBV_WC_SUCCESS) {
      throw Error({Code::unreachable, verbs().wc_status_str(it.status)});
    }
    if ((it.wr_id & receive_flag) == 0) {
      for (; completed_ < it.wr_id; ++completed_, under_way_.pop_front()) {
        unstaged_ += under_way_.front().staged_bytes;
      }
      continue;
    }
    const std::uint64_t slot = slots[taken++] = it.wr_id & ~receive_flag;
    const auto sent = memory_.bytes.span().subspan(stage_bytes_ + (slot * max_send_bytes),
                                                   it.opcode == IBV_WC_RECV ? it.byte_len : 0);
    take({(it.wc_flags & IBV_WC_WITH_IMM) != 0 ? ntohl(it.imm_data) : 0, it.byte_len, sent});
  }
  post_receives(std::span(slots).first(taken));
  reposted += taken;
  return count;
}

void QueuePair::arm() {
  if (std::exchange(armed_, true)) return;
  require_posted(ibv_req_notify_cq(completions_.get(), 0), "ibv_req_notify_cq");
}

// The loop polls when it wakes, so this only has to take the event.
void QueuePair::await_completion() {
  watch_.when_readable([this] {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (verbs().get_cq_event(channel_.get(), &queue, &context) == 0) {
      verbs().ack_cq_events(queue, 1);
      armed_ = false;
    }
    await_completion();
  });
}

}  // namespace shardwire::rdma

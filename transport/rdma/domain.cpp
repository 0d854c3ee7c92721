#include "transport/rdma/domain.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "proto/failure.hpp"

namespace shardwire::rdma {
namespace {

constexpr std::size_t kib = 1024;
constexpr std::size_t max_pool_bytes = std::size_t{64} << 20U;

constexpr int max_large_links = 8;
constexpr std::uint32_t large_send_depth = 128;
constexpr std::size_t small_stage_bytes = 8 * kib;
// For the links after the large ones, on a device that has no shared receive queue.
constexpr std::size_t unshared_ring_bytes = 128 * kib;
// The shared buffers take as much as this many large rings.
constexpr std::size_t rings_per_shared_buffers = 16;

/// Returns the locked-memory limit in effect. `ulimit -l` does not apply to a process with
/// CAP_IPC_LOCK, so this probes by registering more than the limit. The range is inaccessible, so
/// nothing is pinned: the kernel checks the limit first (ENOMEM), and then the pages (EFAULT).
std::size_t find_locked_limit(ibv_pd& protection) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return RLIM_INFINITY;
  const std::size_t size = limit.rlim_cur + 1;
  void* range = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED) return limit.rlim_cur;
  Owned<ibv_mr> region(verbs().reg_mr(&protection, range, size, IBV_ACCESS_LOCAL_WRITE));
  const bool is_exempt = region != nullptr || errno == EFAULT;
  region.reset();
  munmap(range, size);
  return is_exempt ? RLIM_INFINITY : limit.rlim_cur;
}

}  // namespace

Domain::Domain(AsioLoop& loop, ibv_context& device, BrokerCounters& counters)
    : loop_(loop),
      counters_(counters),
      protection_(own(verbs().alloc_pd(&device), "ibv_alloc_pd")),
      locked_limit_(find_locked_limit(*protection_)),
      segment_budget_(locked_limit_ / 2),
      pool_(std::min(segment_budget_ / 2, max_pool_bytes)) {
  require(verbs().query_device(&device, &limits_) == 0, "ibv_query_device");
}

std::size_t Domain::ring_bytes() const {
  const std::size_t left = locked_limit_ - std::min(Registration::total_bytes(), locked_limit_);
  return std::bit_floor(std::clamp(left / 1024, least_ring_bytes, 1024 * kib));
}

LinkPlan Domain::plan_link() {
  if (large_slot_.use_count() <= max_large_links) {
    return {ring_bytes(), ring_bytes(), large_send_depth, nullptr, large_slot_};
  }
  if (SharedBuffers* shared = find_shared_buffers()) {
    return {least_ring_bytes, small_stage_bytes, link_credits, shared};
  }
  const std::size_t bytes = std::min(ring_bytes(), unshared_ring_bytes);
  return {bytes, bytes, link_credits};
}

/// Null if the device has no shared receive queues, or the memory cannot be registered.
SharedBuffers* Domain::find_shared_buffers() try {
  if (limits_.max_srq == 0) return nullptr;
  if (!shared_) {
    shared_.emplace(
        *protection_,
        make_buffer(rings_per_shared_buffers * ring_bytes(),
                    rings_per_shared_buffers * least_ring_bytes, IBV_ACCESS_LOCAL_WRITE),
        small_send_bytes);
  }
  return &*shared_;
} catch (const Error&) {
  return nullptr;  // The link's own buffers may still fit. If not, their error gives advice.
}

// Not every device can resize a completion queue, so another is added when all are full. The first
// fits the large links, and later ones 1,000 small links. An entry locks about 64 bytes.
CompletionQueue& Domain::completion_queue_for(std::uint32_t entries) {
  for (CompletionQueue& queue : completion_queues_) {
    if (queue.has_room(entries)) return queue;
  }
  const std::size_t wanted =
      std::clamp<std::size_t>(ring_bytes() / 32, 1024, completion_queues_.empty() ? 2048 : 32'768);
  // Drivers add one entry, and then round up to a power of two.
  const auto capacity =
      static_cast<std::uint32_t>(std::min(static_cast<int>(wanted) - 1, limits_.max_cqe));
  if (capacity < SharedBuffers::max_receives + entries) {
    fail(Code::system_error, "the RDMA device's completion queues are too short");
  }
  return completion_queues_.emplace_back(loop_, *protection_->context, capacity,
                                         SharedBuffers::max_receives);
}

bool Domain::poll() {
  bool worked = false;
  for (CompletionQueue& queue : completion_queues_) worked |= queue.poll();
  return worked;
}

bool Domain::arm() {
  sweep();
  for (CompletionQueue& queue : completion_queues_) queue.arm();
  return !poll();
}

// Other libraries lock memory too, and `ulimit -f` caps a segment, so only trying tells what fits.
Buffer Domain::make_buffer(std::size_t wanted, std::size_t least, int access) {
  sweep();
  for (std::size_t size = wanted; size > least; size /= 2) {
    try {
      return make_buffer(size, access);
    } catch (const Error&) {
      continue;
    }
  }
  return make_buffer(least, access);
}

Buffer Domain::make_buffer(std::size_t size, int access) {
  const std::shared_ptr<Segment> segment = Segment::create(size).value();
  segment->close_file();
  if (auto registration = register_pages(*segment, access)) {
    return {MutableBytes(segment), std::move(*registration)};
  }
  require(locked_limit_ != RLIM_INFINITY && (errno == ENOMEM || errno == EPERM), "ibv_reg_mr");
  fail(Code::system_error,
       "a link needs {} KiB more locked memory; {} KiB are in use and {} KiB are "
       "allowed, so raise `ulimit -l`",
       size / kib, Registration::total_bytes() / kib, locked_limit_ / kib);
}

const Registration* Domain::find(const Bytes& view) {
  Segment* segment = view.size() >= least_lent_bytes ? Segment::of(view) : nullptr;
  if (segment == nullptr) return nullptr;
  const std::optional<Registration>* entry = registered_.find(*segment);
  if (entry == nullptr) {
    const std::size_t size = segment->bytes().size();
    if (Registration::total_bytes() + size > segment_budget_ || size > limits_.max_mr_size)
      return nullptr;
    // A failed registration is cached too, so that it is not retried on every call.
    entry = &registered_.add(
        *segment, register_pages(*segment, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
  }
  return *entry ? &**entry : nullptr;
}

std::optional<Registration> Domain::register_pages(Segment& segment, int access) {
  ++counters_.registrations;
  Owned<ibv_mr> region(
      verbs().reg_mr(protection_.get(), segment.bytes().data(), segment.bytes().size(), access));
  if (!region) return std::nullopt;
  return Registration(std::move(region));
}

}  // namespace shardwire::rdma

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

std::atomic<std::size_t> locked_bytes = 0;  // By all of this process's loops.

/// The limit that the kernel holds registrations to. `ulimit -l` does not apply to a process with
/// CAP_IPC_LOCK, so this tries to register more than it allows. The range is inaccessible and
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

Registration::Registration(Owned<ibv_mr> region) : region_(std::move(region)) {
  locked_bytes += region_->length;
}

Registration::~Registration() {
  if (region_) locked_bytes -= region_->length;
}

Domain::Domain(ibv_context& device, BrokerCounters& counters)
    : counters_(counters),
      protection_(own(verbs().alloc_pd(&device), "ibv_alloc_pd")),
      locked_limit_(find_locked_limit(*protection_)),
      segment_budget_(locked_limit_ / 2),
      pool_(std::min(segment_budget_ / 2, max_pool_bytes)) {
  require(verbs().query_device(&device, &limits_) == 0, "ibv_query_device");
}

std::size_t Domain::ring_bytes() const {
  const std::size_t left = locked_limit_ - std::min<std::size_t>(locked_bytes, locked_limit_);
  return std::bit_floor(std::clamp(left / 1024, least_ring_bytes, 1024 * kib));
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
  throw Error(failure(Code::system_error,
                      "a link needs {} KiB more locked memory; {} KiB are in use and {} KiB are "
                      "allowed, so raise `ulimit -l`",
                      size / kib, locked_bytes / kib, locked_limit_ / kib));
}

const Registration* Domain::find(const Bytes& view) {
  Segment* segment = view.size() >= least_lent_bytes ? Segment::of(view) : nullptr;
  if (segment == nullptr) return nullptr;
  const std::optional<Registration>* entry = registered_.find(*segment);
  if (entry == nullptr) {
    const std::size_t size = segment->bytes().size();
    if (locked_bytes + size > segment_budget_ || size > limits_.max_mr_size) return nullptr;
    // A refusal is kept too, so that no call asks again.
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

#include "transport/rdma/domain.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "proto/failure.hpp"

namespace shardwire::rdma {
namespace {

constexpr std::size_t kib = 1024;
constexpr std::size_t max_pool_bytes = std::size_t{64} << 20U;

std::atomic<std::size_t> locked_bytes = 0;  // By all of this process's loops.

std::size_t locked_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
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
      segment_budget_(locked_limit() / 2),
      pool_(std::min(segment_budget_ / 2, max_pool_bytes)) {
  require(verbs().query_device(&device, &limits_) == 0, "ibv_query_device");
}

std::size_t Domain::ring_bytes() {
  const std::size_t limit = locked_limit();
  const std::size_t left = limit - std::min<std::size_t>(locked_bytes, limit);
  return std::bit_floor(std::clamp(left / 1024, 16 * kib, 1024 * kib));
}

Buffer Domain::make_buffer(std::size_t size, int access) {
  sweep();
  const std::shared_ptr<Segment> segment = Segment::create(size).value();
  segment->close_file();
  if (auto registration = register_pages(*segment, access)) {
    return {MutableBytes(segment), std::move(*registration)};
  }
  require(errno == ENOMEM || errno == EPERM, "ibv_reg_mr");
  throw Error(failure(Code::system_error,
                      "a link needs {} KiB more locked memory; {} KiB are in use and {} KiB are "
                      "allowed, so raise `ulimit -l`",
                      size / kib, locked_bytes / kib, locked_limit() / kib));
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

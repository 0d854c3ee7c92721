#include "transport/rdma/buffer.hpp"

#include <atomic>

namespace shardwire::rdma {
namespace {

std::atomic<std::size_t> registered_bytes = 0;

}  // namespace

Registration::Registration(Owned<ibv_mr> region) : region_(std::move(region)) {
  registered_bytes += region_->length;
}

Registration::~Registration() {
  if (region_) registered_bytes -= region_->length;
}

std::size_t Registration::total_bytes() { return registered_bytes; }

}  // namespace shardwire::rdma

#pragma once

#include <shardwire/broker/frame.hpp>

#include <map>

namespace shardwire {

/// The receive buffers that were lent to one link with `Link::lend`, by loan id.
class Loans {
 public:
  void lend(std::uint64_t loan, MutableBytes buffer) { buffers_[loan] = std::move(buffer); }

  /// Empty if there is no such loan.
  MutableBytes find(std::uint64_t loan) const {
    const auto found = buffers_.find(loan);
    return found == buffers_.end() ? MutableBytes() : found->second;
  }

  /// The buffer for a frame's first part. Empty unless the header names a loan of `size` bytes.
  MutableBytes landing(const wire::Header& header, std::size_t size) const {
    MutableBytes buffer = find(loan_id_of(header));
    return buffer.size() == size ? buffer : MutableBytes();
  }

  /// Call when all of a frame has arrived.
  void end_loan_of(const wire::Header& header) {
    if (!buffers_.empty()) buffers_.erase(loan_id_of(header));
  }

  /// If a frame is being read into the buffer, the rest of the frame goes to scratch memory.
  void revoke(std::uint64_t loan) {
    if (auto entry = buffers_.extract(loan)) entry.mapped().give_back();
  }

  void revoke_all() {
    while (!buffers_.empty()) revoke(buffers_.begin()->first);
  }

 private:
  static std::uint64_t loan_id_of(const wire::Header& header) {
    return header.is_reply() ? header.loan() : header.landing();
  }
  std::map<std::uint64_t, MutableBytes> buffers_;
};

}  // namespace shardwire

#pragma once

#include <shardwire/broker/frame.hpp>

#include <map>

namespace shardwire {

/// The buffers that were lent to one link for what is to come.
class Loans {
 public:
  void lend(std::uint64_t loan, MutableBytes buffer) { buffers_[loan] = std::move(buffer); }

  /// Empty if there is no such loan.
  MutableBytes find(std::uint64_t loan) const {
    const auto found = buffers_.find(loan);
    return found == buffers_.end() ? MutableBytes() : found->second;
  }

  /// Where the first part of a frame should land, or empty if anywhere will do.
  MutableBytes landing(const wire::Header& header, std::size_t size) const {
    MutableBytes buffer = find(loan_id_of(header));
    return buffer.size() == size ? buffer : MutableBytes();
  }

  /// Call when all of a frame has arrived.
  void end_loan_of(const wire::Header& header) {
    if (!buffers_.empty()) buffers_.erase(loan_id_of(header));
  }

  /// Whoever is filling the buffer goes on in scratch memory.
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

#pragma once

#include <algorithm>
#include <vector>

#include "actors/protocol/replication.hpp"
#include "transport/delivery/mail.hpp"

namespace shardwire {

/// Where a shard's copies are, in a job with replicas. The terms are as in `wire::Chain`.
struct ShardCopies {
  struct Copy {
    NodeId host;
    PeerId peer = 0;
    bool is_current = false;
    std::uint64_t since = 0;
    std::uint64_t link = 0;
    PeerId predecessor = 0;  ///< The one that `link` was made for.
  };

  std::size_t current() const { return std::ranges::count_if(chain, &Copy::is_current); }
  bool is_building() const { return !chain.empty() && !chain.back().is_current; }

  std::vector<Copy> chain;  ///< The primary comes first. Only the last may be not current.
  std::uint64_t term = 0;
  std::uint64_t primary_term = 0;
  std::uint64_t first_term = 0;
  int failed_server = 0;  ///< That of the primary before the last failover.
  bool is_handing_over = false;
  bool is_complete = false;  ///< It has as many current copies as there are live servers for.
  Status outage;             ///< Why `chain` is empty.
  Status last_failure;       ///< Why a copy last failed, until all are where they should be.
};

}  // namespace shardwire

#pragma once

#include <cstdint>

namespace shardwire {

/// What has happened to a table's rows since the job created the table.
struct RowCounts {
  std::uint64_t lookups = 0;     ///< Keys that shards got in pulls with `create` set.
  std::uint64_t hits = 0;        ///< Those of them that had a row.
  std::uint64_t admissions = 0;  ///< Rows that pulls and writes have created.
  std::uint64_t refusals = 0;    ///< Appearances of keys that were not admitted.
  std::uint64_t evictions = 0;

  RowCounts& operator+=(const RowCounts& more) {
    lookups += more.lookups;
    hits += more.hits;
    admissions += more.admissions;
    refusals += more.refusals;
    evictions += more.evictions;
    return *this;
  }
};

}  // namespace shardwire

// What both ends need of the protocol in docs/serving.md.
#pragma once

#include <shardwire/broker/frame.hpp>
#include <shardwire/settings.hpp>

#include "actors/protocol/streams.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {

// These two are all that a mirror may ask, and so all that the read-only token allows.

inline bool is_mirrors_request_to_scheduler(const wire::Header& request) {
  return request.has_locate_table() && !request.is_post() && request.stream() == mirror_stream;
}

inline bool is_mirrors_request_to_shard(const wire::Header& request) {
  return request.has_follow() && !request.is_post() && !request.has_record() &&
         request.stream() >= first_table_stream && request.stream() < first_record_stream;
}

/// About how many bytes of changes a shard sends at a time.
inline std::size_t change_batch_bytes(const Settings& settings) {
  return std::min(4 * *settings.chunk_bytes, max_part_bytes / 2);
}

/// Leaves out the zero bytes at the end.
inline std::string to_mask(const PartitionSet& partitions) {
  std::string mask;
  for (std::size_t i = 0; i < partitions.size(); ++i) {
    if (!partitions[i]) continue;
    mask.resize((i / 8) + 1);
    mask.back() = static_cast<char>(static_cast<unsigned char>(mask.back()) | (1U << (i % 8)));
  }
  return mask;
}

inline PartitionSet from_mask(std::string_view mask, std::size_t partitions) {
  PartitionSet set(partitions);
  for (std::size_t i = 0; i < std::min(partitions, 8 * mask.size()); ++i)
    set[i] = (static_cast<unsigned char>(mask[i / 8]) & (1U << (i % 8))) != 0;
  return set;
}

}  // namespace shardwire

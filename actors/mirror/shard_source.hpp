#pragma once

#include <shardwire/broker/frame.hpp>

#include "actors/mirror/mirrored_table.hpp"

namespace shardwire {

/// How far a mirror has got with one shard's changes.
class ShardSource {
 public:
  /// `after` must be random. `fresh_as_of` is the whole mirror's.
  ShardSource(std::uint32_t partitions, std::uint64_t after, Time fresh_as_of)
      : followed_(partitions), renewed_(partitions), after_(after), fresh_as_of_(fresh_as_of) {}

  /// Takes the shard's partitions from a new roster.
  void follow(PartitionSet partitions, Time mirror_fresh_as_of);

  /// The request for the next batch, without the fields that say where it goes.
  wire::Follow next_request(Time now);
  /// Takes the reply to the last request, before its rows are stored. Returns false if those must
  /// be dropped, and the source start over, because another shard may have sent newer ones.
  bool accept(const wire::RowChanges& changes);
  /// Call when those rows are stored.
  void confirm();
  /// Has the shard send all rows again. `after` must be random.
  void start_over(std::uint64_t after);

  /// The mirror has all changes of the shard's partitions from before this time.
  Time fresh_as_of() const { return fresh_as_of_; }
  bool is_in_pass() const { return is_in_pass_ || has_renewals_; }

 private:
  PartitionSet followed_;
  PartitionSet renewed_;  // Those that the shard has yet to be told are new to the mirror.
  bool has_renewals_ = false;
  std::string followed_mask_;

  std::uint64_t after_;
  // When the next batch was first asked for. A repeated request may get the first one's answer.
  std::optional<Time> asked_at_;
  bool has_gained_ = false;  // These two since the last request.
  bool has_lost_ = false;

  bool is_in_pass_ = false;
  Time pass_began_ = Time::min();
  std::optional<Time> ended_pass_began_;
  Time fresh_as_of_;
};

}  // namespace shardwire

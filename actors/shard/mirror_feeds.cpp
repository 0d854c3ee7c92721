#include "actors/shard/mirror_feeds.hpp"

#include "actors/protocol/mirror_requests.hpp"
#include "storage/table/change_feed.hpp"

namespace shardwire {
namespace {

constexpr std::size_t max_feeds_per_table = 1024;
// A mirror that has been away for longer gets all rows again.
constexpr Duration feed_idle_time = std::chrono::seconds(30);

/// A feed, and what it was last asked and answered, in case that answer is lost.
struct MirrorFeed final : ChangeFeed {
  using ChangeFeed::ChangeFeed;

  Time last_used;
  std::uint64_t last_after = 0;
  std::uint64_t last_epoch = 0;
  std::uint64_t last_number = 0;
};

MirrorFeed* find_feed(const RowTable& rows, std::uint64_t id) {
  const auto found = rows.kept_listeners().find(id);
  return found == rows.kept_listeners().end() ? nullptr
                                              : static_cast<MirrorFeed*>(found->second.get());
}

MirrorFeed* start_feed(RowTable& rows, std::uint64_t id) {
  rows.drop_listener(id);
  if (rows.kept_listeners().size() >= max_feeds_per_table)
    fail(Code::limit_reached, "a table may have {} mirrors", max_feeds_per_table);
  rows.keep_listener(id, std::make_unique<MirrorFeed>(rows.partitioner().partitions()));
  return find_feed(rows, id);
}

Frame frame_of(const ChangeBatch& batch, std::uint64_t number) {
  Frame frame{.parts = {batch.rows, batch.keys.as<const std::byte>(),
                        batch.listed_keys.as<const std::byte>()}};
  wire::RowChanges& changes = *frame.header.mutable_row_changes();
  changes.set_number(number);
  changes.set_begins_pass(batch.begins_pass);
  changes.set_ends_pass(batch.ends_pass);
  changes.set_written(static_cast<std::uint32_t>(batch.written));
  for (const PositionRange& range : batch.listed_ranges) {
    changes.add_listed_ranges(range.first);
    changes.add_listed_ranges(range.next);
  }
  return frame;
}

}  // namespace

Frame MirrorFeeds::serve(const Frame& request, RowTable& rows) try {
  const wire::Follow& follow = request.header.follow();
  if (follow.ends()) {
    rows.drop_listener(follow.feed());
    return {};
  }
  const std::uint64_t epoch = request.header.scope().routing_epoch();
  MirrorFeed* feed = find_feed(rows, follow.feed());
  const bool is_repeat =
      feed != nullptr && follow.after() == feed->last_after && epoch == feed->last_epoch;
  if (!is_repeat) {
    if (feed == nullptr || follow.after() != feed->last_number)
      feed = start_feed(rows, follow.feed());
    feed->renew(from_mask(follow.renewed(), state_.partitions));
    feed->last_number = context_.loop.random();
    feed->last_after = follow.after();
    feed->last_epoch = epoch;
  }
  feed->last_used = context_.loop.now();
  if (!next_sweep_) drop_unused_later();
  const PartitionSet followed = from_mask(follow.followed(), state_.partitions);
  const std::size_t bytes = change_batch_bytes(context_.settings);
  return frame_of(is_repeat ? feed->repeat(rows, followed, request.loan)
                            : feed->next(rows, followed, bytes, request.loan),
                  feed->last_number);
} catch (...) {
  rows.drop_listener(request.header.follow().feed());
  throw;
}

void MirrorFeeds::drop_unused_later() {
  next_sweep_ = context_.at(context_.loop.now() + (feed_idle_time / 4), [this] {
    next_sweep_.reset();
    if (drop_unused_since(context_.loop.now() - feed_idle_time)) drop_unused_later();
  });
}

bool MirrorFeeds::drop_unused_since(Time time) {
  bool may_have_feeds = false;
  for (auto& [id, table] : state_.tables) {
    may_have_feeds |= table.is_loading;
    if (!table.rows) continue;
    const auto& feeds = table.rows->kept_listeners();
    for (auto next = feeds.begin(); next != feeds.end();) {
      const std::uint64_t feed = (next++)->first;
      if (find_feed(*table.rows, feed)->last_used < time) table.rows->drop_listener(feed);
    }
    may_have_feeds |= !feeds.empty();
  }
  return may_have_feeds;
}

void MirrorFeeds::stop() {
  next_sweep_.reset();
  drop_unused_since(never);
}

}  // namespace shardwire

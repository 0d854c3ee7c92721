// How a follower finds the rows, and fetches their changes.
#include "actors/mirror/follower.hpp"

#include "actors/protocol/streams.hpp"
#include "storage/schema/definition.hpp"
#include "storage/schema/shard_map.hpp"

namespace shardwire {
namespace {

// A shard that takes longer may have failed over.
constexpr Duration slow_answer_time = std::chrono::milliseconds(200);
constexpr Duration max_retry_pause = std::chrono::seconds(1);
// A server that has been replaced may go on answering, if it is cut off from the scheduler.
constexpr Duration location_lifetime = std::chrono::seconds(5);
constexpr Duration pause_after_failed_store = std::chrono::seconds(5);

/// Whether the peer turned the link away, so that trying again will not help.
bool is_link_refused(const Reply& reply) {
  return reply.status.code() == Code::refused && reply.fate == Reply::Fate::unsent;
}

}  // namespace

MirrorLinks::Then Follower::then(MirrorLinks::Then handler) {
  return [weak = weak_from_this(), handler = std::move(handler)](Reply& reply) {
    if (!weak.expired()) handler(reply);
  };
}

// The pause grows with the trouble, so that a long outage costs the job little.
Time Follower::time_of_retry() const {
  const Time now = context_.loop.now();
  return now + std::min((now - trouble_since_.value_or(now)) / 8, max_retry_pause);
}

void Follower::poll() {
  const Time now = context_.loop.now();
  for (auto& [id, shard] : shards_) {
    shard.is_overdue = shard.open != 0;
    if (shard.open == 0 && now >= shard.next_attempt) ask(id, shard);
    if (shard.open != 0 && now - shard.sent > slow_answer_time) needs_location_ = true;
  }
  needs_location_ |= std::ranges::count(waits_, never, &Wait::needs) != 0;
  needs_location_ |= now - next_location_ > location_lifetime;
  locate();
  report_failure();
}

void Follower::unsubscribe() {
  for (const auto& [id, shard] : shards_) {
    wire::Follow last;
    last.set_ends(true);
    if (shard.last_failure.ok())
      links_.ask_shard(shard.host, request_for(shard, last), [](Reply&) {});
  }
}

void Follower::locate() {
  const Time now = context_.loop.now();
  if (!needs_location_ || is_locating_ || now < next_location_) return;
  needs_location_ = false;
  is_locating_ = true;
  wire::Header request;
  request.set_stream(mirror_stream);
  request.mutable_locate_table()->set_name_space(table_->name_space);
  request.mutable_locate_table()->set_name(table_->name);
  links_.ask_scheduler(std::move(request),
                       then([this, now](const Reply& reply) { on_location(now, reply); }));
}

void Follower::on_location(Time asked, const Reply& reply) {
  is_locating_ = false;
  next_location_ = time_of_retry();
  const wire::TableLocation& location = reply.frame.header.table_location();
  location_failure_ = status_of_running([&] {
    reply.status.value();
    const wire::Roster& roster = location.roster();
    if (roster.shards().empty() ||
        !ShardMap::is_valid(roster.partitions(), roster.shards_size(), roster.owners()))
      fail(Code::protocol_error, "the scheduler sent an invalid list of shards");
    adopt_table(location.table(), roster.partitions());
    adopt_roster(roster);
  });
  if (location_failure_.ok()) {
    steps_ = location.steps();
    for (Wait& wait : waits_) {
      if (wait.needs == never && wait.since <= asked && steps_ >= wait.user->step)
        wait.needs = context_.loop.now();
    }
    return;
  }
  needs_location_ = true;
  const Code code = location_failure_.code();
  const bool is_answered = reply.fate == Reply::Fate::answered;
  if (!is_answered) next_location_ = std::max(next_location_, asked + slow_answer_time);
  if (reply.status.ok() || is_link_refused(reply)) return end_waits(location_failure_);
  if (!is_answered || code != Code::not_found) return;
  shards_.clear();
  for (const Wait& wait : waits_) {
    if (wait.user->needs_table) wait.user->end(location_failure_);
  }
}

// The table may have been dropped and made again, or be a later job's.
void Follower::adopt_table(const wire::TableEntry& entry, std::uint32_t partitions) {
  const TableDefinition definition = from_wire(entry.definition()).value();
  const Partitioner partitioner(definition.routing, partitions);
  const RowFormat stored = layout_of(definition).row;
  if (!table_->rows)
    table_->rows =
        std::make_unique<MirrorRows>(ServedFormat{stored.width, table_->dtype}, partitioner);
  MirrorRows& rows = *table_->rows;
  if (entry.id() == table_id_ && stored == stored_ && partitioner == rows.partitioner()) return;
  shards_.clear();
  table_id_ = 0;
  if (stored.width != rows.format().width)
    fail(Code::conflict, "the job's table has the dim {}, but the mirror's rows have {}",
         stored.width, rows.format().width);
  if (partitioner != rows.partitioner()) rows.repartition(partitioner);
  table_id_ = entry.id();
  stored_ = stored;
}

void Follower::adopt_roster(const wire::Roster& roster) {
  const ShardMap map(roster.partitions(), roster.shards_size(), roster.owners());
  std::vector<PartitionSet> owned(map.shards(), PartitionSet(map.partitions()));
  for (std::uint32_t i = 0; i < map.partitions(); ++i)
    owned[map.owner_of(table_->rows->partitioner(), i)][i] = true;

  const bool is_new_epoch = std::exchange(epoch_, roster.routing_epoch()) != epoch_;
  // A later job may give its table the same id, but has none of the same servers.
  const std::set<std::uint64_t> known_servers = std::exchange(servers_, {});
  for (const wire::Roster::Shard& home : roster.shards()) servers_.insert(home.server_id());
  servers_.erase(0);
  if (std::ranges::find_first_of(servers_, known_servers) == servers_.end()) shards_.clear();
  if (shards_.empty()) has_former_rows_ = table_->rows->size() != 0;
  std::map<ShardId, Shard> earlier = std::exchange(shards_, {});
  const Time fresh_as_of = table_->fresh_as_of;
  for (int i = 0; i < roster.shards_size(); ++i) {
    const ShardId id = shard_id(roster.shards(i));
    if (auto known = earlier.extract(id)) shards_.insert(std::move(known));
    Shard& shard =
        shards_.try_emplace(id, Shard{{map.partitions(), context_.loop.random(), fresh_as_of}})
            .first->second;
    shard.source.follow(std::move(owned[i]), fresh_as_of);
    const std::pair before(shard.host.server_id(), shard.addressee.term());
    set_primary(shard, id, roster, roster.shards(i));
    if (before != std::pair(shard.host.server_id(), shard.addressee.term())) shard.open = 0;
    if (shard.open == 0 && (is_new_epoch || before.first != shard.host.server_id())) ask(id, shard);
  }
}

void Follower::set_primary(Shard& shard, ShardId id, const wire::Roster& roster,
                           const wire::Roster::Shard& home) {
  shard.host = home;
  shard.addressee.Clear();
  for (const wire::Primaries::Primary& primary : roster.primaries().primaries()) {
    if (primary.shard() != id) continue;
    shard.host = primary.host();
    shard.addressee.set_shard(id);
    shard.addressee.set_term(primary.term());
    if (primary.has_outage()) shard.last_failure = from_wire(primary.outage());
  }
}

wire::Header Follower::request_for(const Shard& shard, wire::Follow follow) const {
  follow.set_feed(feed_);
  wire::Header request;
  request.set_stream(table_id_);
  request.mutable_scope()->set_routing_epoch(epoch_);
  if (shard.addressee.shard() != 0) *request.mutable_addressee() = shard.addressee;
  *request.mutable_follow() = std::move(follow);
  return request;
}

void Follower::ask(ShardId id, Shard& shard) {
  if (!shard.host.has_offer()) {  // All its copies have died.
    needs_location_ = true;
    return;
  }
  shard.sent = context_.loop.now();
  shard.open = ++last_request_;
  links_.ask_shard(
      shard.host, request_for(shard, shard.source.next_request(shard.sent)),
      then([this, id, number = shard.open](const Reply& reply) { on_changes(id, number, reply); }));
}

void Follower::on_changes(ShardId id, std::uint64_t number, const Reply& reply) {
  const auto found = shards_.find(id);
  if (found == shards_.end() || found->second.open != number) return;
  Shard& shard = found->second;
  shard.open = 0;
  shard.last_failure = reply.status;
  if (!reply.status.ok()) {
    shard.next_attempt = time_of_retry();
    needs_location_ = true;
    if (is_link_refused(reply)) end_waits(reply.status);
    return locate();
  }
  if (!shard.source.accept(reply.frame.header.row_changes())) return start_over(id, {});
  if (has_former_rows_) return await_first_row(id, shard, reply.frame.header.row_changes());
  // The shard makes the next batch while this one is stored.
  const bool is_in_pass = shard.source.is_in_pass();
  if (is_in_pass) ask(id, shard);
  const Status stored = status_of_running([&] { store(reply.frame); });
  if (!stored.ok()) {
    context_.log.warn("the mirror of table {:?} cannot store its changes: {}", table_->name,
                      stored.message());
    start_over(id, stored);
    shard.next_attempt = context_.loop.now() + pause_after_failed_store;
    return;
  }
  shard.source.confirm();
  publish_freshness();
  const auto is_awaited = [&](const Wait& wait) {
    return wait.needs != never && wait.needs > shard.source.fresh_as_of();
  };
  if (is_in_pass) return;
  if (std::exchange(shard.is_overdue, false) || std::ranges::any_of(waits_, is_awaited))
    ask(id, shard);
}

// A restarted trainer makes its table anew and then loads it. Serving zeros in between helps
// nobody.
void Follower::await_first_row(ShardId id, Shard& shard, const wire::RowChanges& changes) {
  if (changes.written() == 0) {
    shard.last_failure = {
        Code::not_found,
        "the job's table is new and still empty, so the mirror keeps its former rows"};
    if (shard.source.is_in_pass()) ask(id, shard);
    return;
  }
  has_former_rows_ = false;
  for (auto& [other_id, other] : shards_) {
    start_over(other_id, {});
    ask(other_id, other);
  }
}

void Follower::store(const Frame& batch) {
  const wire::RowChanges& changes = batch.header.row_changes();
  const auto keys = batch.parts[1].span_of<const Key>();
  MirrorRows& rows = *table_->rows;
  std::vector<PositionRange> ranges;
  for (int i = 0; i + 1 < changes.listed_ranges_size(); i += 2)
    ranges.push_back({changes.listed_ranges(i),
                      std::min(changes.listed_ranges(i + 1), rows.partitioner().end())});
  if (!batch.header.has_row_changes() || changes.written() > keys.size() ||
      batch.parts[0].size() < changes.written() * stored_.bytes())
    fail(Code::protocol_error, "a shard's reply has the wrong size");

  rows.keep_only(ranges, batch.parts[2].span_of<const Key>());
  rows.erase(keys.subspan(changes.written()));
  if (rows.put(keys.first(changes.written()), stored_, batch.parts[0].span()) &&
      !std::exchange(has_warned_of_clamping_, true))
    context_.log.warn("{}", describe_clamping(table_->name));
}

void Follower::start_over(ShardId id, const Status& cause) {
  Shard& shard = shards_.at(id);
  shard.source.start_over(context_.loop.random());
  shard.open = 0;
  shard.last_failure = cause;
  shard.next_attempt = time_of_retry();
  if (!cause.ok()) end_waits(cause);
}

}  // namespace shardwire

#include "actors/shard/row_sender.hpp"

#include "actors/protocol/streams.hpp"
#include "actors/shard/moved_rows.hpp"

namespace shardwire {
namespace {

// Sizes are in chunks, as the `chunk-bytes` setting gives them.
constexpr std::size_t chunks_per_move = 128;
constexpr std::size_t chunks_left_for_seal = 4;
constexpr int max_copy_rounds = 8;
constexpr int sealed_frames_in_flight = 16;
// Calls wait while the source is sealed, so it then gives up on a silent target soon.
constexpr Duration frame_time = std::chrono::seconds(10);
constexpr Duration sealed_frame_time = std::chrono::seconds(1);

/// Never `out_of_memory`, which the scheduler takes to mean that the target is full.
Status own_failure(const std::exception& error) {
  return {Code::system_error, failure_from(error).message()};
}

void remove_repeats(std::vector<Key>& keys) {
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
}

/// What a unit adds to the size of a move. A sketch's bytes count four times, which keeps the seal
/// short: the sketch is sent while calls wait.
std::size_t weight_of_unit(RowTable& rows, std::uint32_t unit) {
  const std::uint32_t partition = unit % rows.partitioner().partitions();
  if (rows.partitioner().unit_of(partition) != unit) return 0;
  return (rows.size_of(partition) * (sizeof(Key) + rows.layout().bytes())) +
         (rows.sketch() == nullptr ? 0 : 4 * rows.sketch()->slots(partition).size_bytes());
}

}  // namespace

RowSender::Source::Source(std::uint64_t table_id, TableShard& shard, const PartitionSet& moving)
    : id(table_id), table(shard), partitions(moving) {
  table.rows->add_listener(*this);
}

void RowSender::Source::note(std::span<const Key> keys) noexcept try {
  for (const Key key : keys) {
    if (table.is_in(partitions, key)) changed_.push_back(key);
  }
  if (changed_.size() <= (2 * distinct_changed_) + 16'384) return;
  remove_repeats(changed_);
  distinct_changed_ = changed_.size();
} catch (const std::bad_alloc&) {
  has_missed_changes_ = true;
}

std::vector<Key> RowSender::Source::next_keys(std::size_t bytes) {
  const std::size_t wanted = std::max<std::size_t>(bytes / row_bytes(), 1);
  std::vector<Key> keys = table.rows->next_keys(position_, bytes, &partitions);
  if (!keys.empty()) return keys;
  const auto last = std::span(round_).last(std::min(wanted, round_.size()));
  keys.assign(last.begin(), last.end());
  round_.resize(round_.size() - keys.size());
  return keys;
}

std::size_t RowSender::Source::start_round() {
  if (has_missed_changes_) throw std::bad_alloc();
  round_.insert(round_.end(), changed_.begin(), changed_.end());
  changed_.clear();
  distinct_changed_ = 0;
  remove_repeats(round_);
  return round_.size() * row_bytes();
}

RowSender::RowSender(const Context& context, Endpoint& endpoint, ShardState& state,
                     const EvictionScheduler& evictions, PeerId target, const wire::Move& move)
    : context_(context),
      endpoint_(endpoint),
      evictions_(evictions),
      target_(target),
      target_copy_(move.target_copy()),
      stream_(first_move_stream | move.id()),
      units_(state.partitions, {}) {
  take_units(state, move.units());
  for (auto& [id, table] : state.tables)
    sources_.emplace_back(id, table, units_.of(table.definition));
  next_source_ = sources_.begin();
}

void RowSender::take_units(ShardState& state, const wire::Units& offered) {
  std::size_t bytes = 0;
  for (const std::uint32_t unit : offered.units()) {
    for (auto& [id, table] : state.tables) bytes += weight_of_unit(*table.rows, unit);
    if (units_taken_ != 0 && bytes > chunks_per_move * *context_.settings.chunk_bytes) return;
    units_.add(unit);
    ++units_taken_;
  }
}

std::uint64_t RowSender::rows() const {
  std::uint64_t count = 0;
  for (const Source& source : sources_) count += source.table.rows->size_of(source.partitions);
  return count;
}

void RowSender::copy(Then then) {
  then_ = std::move(then);
  send_more();
}

void RowSender::seal(Then then) try {
  then_ = std::move(then);
  start_round();
  for (Source& source : sources_)
    append_extras(source.id, source.table, source.partitions, extras_);
  // Even with nothing else to send, the target must show that it is still there.
  extras_.emplace_back().header.mutable_moved_rows();
  stage_ = Stage::sealed;
  send_more();
} catch (const std::exception& error) {
  stop(own_failure(error));
}

void RowSender::stop(const Status& cause) {
  if (then_) finish(cause);
}

std::size_t RowSender::start_round() {
  ++rounds_;
  next_source_ = sources_.begin();
  std::size_t bytes = 0;
  for (Source& source : sources_) bytes += source.start_round();
  return bytes;
}

std::optional<Frame> RowSender::next_frame() {
  for (; next_source_ != sources_.end(); ++next_source_) {
    const std::vector<Key> keys = next_source_->next_keys(*context_.settings.chunk_bytes);
    if (keys.empty()) continue;
    evictions_.set_time(next_source_->table);
    return records_of(next_source_->id, next_source_->table, {keys});
  }
  if (extras_.empty()) return std::nullopt;
  Frame frame = std::move(extras_.front());
  extras_.pop_front();
  return frame;
}

void RowSender::send_more() try {
  while (unanswered_ < (is_sealed() ? sealed_frames_in_flight : 1)) {
    if (std::optional<Frame> frame = next_frame()) {
      send(std::move(*frame));
    } else if (unanswered_ != 0) {
      return;
    } else if (is_sealed() ||
               start_round() <= chunks_left_for_seal * *context_.settings.chunk_bytes ||
               rounds_ > max_copy_rounds) {
      return finish({});
    }
  }
} catch (const std::exception& error) {
  stop(own_failure(error));
}

// While it copies, it waits as long as each frame took, so that neither shard gives it more than
// half of its time.
void RowSender::send(Frame frame) {
  const Time sent = context_.loop.now();
  const auto on_reply = [this, weak = weak_from_this(), sent](const Reply& reply) {
    if (weak.expired() || !then_) return;
    --unanswered_;
    if (!reply.status.ok()) return finish(reply.status);
    if (is_sealed()) return send_more();
    const Time now = context_.loop.now();
    next_frame_ = context_.at(now + (now - sent), [this] { send_more(); });
  };
  frame.header.set_stream(stream_);
  if (target_copy_.shard() != 0) *frame.header.mutable_addressee() = target_copy_;
  const std::size_t bytes = frame.payload_bytes() + 1;  // Never 0, so that it can be withdrawn.
  endpoint_.request(target_, {.frame = std::move(frame),
                              .bytes = bytes,
                              .deadline = sent + (is_sealed() ? sealed_frame_time : frame_time),
                              .then = context_.then(on_reply)});
  ++unanswered_;
}

void RowSender::finish(const Status& status) {
  next_frame_ = {};
  if (!status.ok()) {
    stage_ = Stage::failed;
  } else if (!is_sealed()) {
    stage_ = Stage::caught_up;
  }
  std::exchange(then_, nullptr)(status);
}

}  // namespace shardwire

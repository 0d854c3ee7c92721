#include "actors/monitor/timeline.hpp"

#include <nlohmann/json.hpp>

#include <random>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr Duration write_interval = std::chrono::milliseconds(100);
constexpr std::size_t max_waiting_entries = 262'144;
// A thread whose id is its process's would count as the main thread.
constexpr std::size_t first_thread_id = 1'000'000;
constexpr std::uint64_t max_file_bytes = std::uint64_t{1} << 30U;

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

std::unique_ptr<Timeline> Timeline::if_wanted(const Settings& settings, const Clock& clock,
                                              const Log& log) try {
  if (settings.timeline->empty()) return nullptr;
  return std::make_unique<Timeline>(resolve_folder(*settings.timeline), clock, log);
} catch (const Error& error) {
  throw Error(within("timeline", error.status()));
}

std::unique_ptr<Timeline::Phases> Timeline::phases_of(const wire::Timing& timing, Time answered) {
  return std::make_unique<Phases>(Phases{Time(Duration(timing.sent_ns())), answered,
                                         Duration(timing.held_ns()), timing.peer()});
}

Timeline::Timeline(Disk::Path folder, const Clock& clock, const Log& log)
    : log_(log),
      unix_offset_(std::chrono::system_clock::now().time_since_epoch() -
                   clock.now().time_since_epoch()),
      path_(std::move(folder)) {
  // A worker that failed only after it has joined would count as dead.
  disk_->make_folder(path_);
  const Disk::Path trial = path_ / fmt::format(".trial-{}", std::random_device()());
  disk_->create(trial);
  disk_->remove(trial);
}

// The time in the name keeps a restarted worker from overwriting its predecessor's file.
Status Timeline::open(std::uint32_t rank) try {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  path_ /= fmt::format("worker-{}.{}.json", rank, now / std::chrono::microseconds(1));
  process_ = rank + 1;  // Perfetto takes 0 for the kernel.
  file_ = disk_->create(path_);
  write(fmt::format(R"([{{"ph":"M","name":"process_name","pid":{},"args":{{"name":"worker {}"}}}})",
                    process_, rank));
  writer_ = std::jthread([this](const std::stop_token& stop) { write_until(stop); });
  return {};
} catch (const std::exception& error) {
  return within("timeline", failure_from(error));
}

void Timeline::add(Entry&& entry) {
  const std::scoped_lock lock(mutex_);
  if (has_ended_) return;
  if (waiting_.size() < max_waiting_entries) return waiting_.push_back(std::move(entry));
  ++dropped_;
}

// A file that lacks the closing bracket, as after a kill, is still valid in this format.
void Timeline::write_until(const std::stop_token& stop) {
  std::condition_variable_any stopped;
  const Status status = status_of_running([&] {
    for (bool is_last = false; !is_last && file_bytes_ < max_file_bytes;) {
      std::unique_lock lock(mutex_);
      is_last = stopped.wait_for(lock, stop, write_interval, [&] { return stop.stop_requested(); });
      const std::vector<Entry> entries = std::exchange(waiting_, {});
      lock.unlock();
      std::string text;
      for (const Entry& entry : entries) format(entry, text);
      write(text);
    }
    write("\n]\n");
    file_->sync();
  });
  const std::scoped_lock lock(mutex_);
  has_ended_ = true;
  waiting_.clear();
  if (!status.ok()) log_.warn("the timeline ends here: {}", status.message());
  if (file_bytes_ >= max_file_bytes)
    log_.warn("the timeline ends here, since {:?} has reached 1 GiB", path_.native());
  if (dropped_ != 0)
    log_.warn("the timeline lacks {} calls, which came faster than it was written",
              dropped_.load());
}

void Timeline::write(const std::string& text) {
  if (!text.empty()) file_->append(std::as_bytes(std::span(text)));
  file_bytes_ += text.size();
}

void Timeline::format(const Entry& entry, std::string& text) {
  const std::size_t tracks = tracks_.size();
  const std::size_t track = track_for(entry);
  const std::string pid_and_tid =
      fmt::format(R"("pid":{},"tid":{})", process_, track + first_thread_id);
  if (track == tracks)
    text += fmt::format(
        ",\n"
        R"({{"ph":"M","name":"thread_name",{},"args":{{"name":"calls"}}}})",
        pid_and_tid);
  const auto add_slice = [&](std::string_view category, std::string_view name, Time first, Time end,
                             std::string_view more = "") {
    const std::int64_t start = unix_microseconds(first);
    text += fmt::format(
        ",\n"
        R"({{"ph":"X","cat":"{}","name":{},{},"ts":{},"dur":{}{}}})",
        category, name, pid_and_tid, start, unix_microseconds(end) - start, more);
  };
  add_slice("call", json_string(entry.name), entry.started, entry.ended,
            fmt::format(R"(,"args":{{"id":{},"bytes":{},"status":{}}})", entry.id, entry.bytes,
                        entry.status.ok() ? R"("ok")" : json_string(entry.status.message())));
  if (!entry.phases) return;

  const Phases& phases = *entry.phases;
  const Time sent = std::clamp(phases.sent, entry.started, entry.ended);
  add_slice("queue", R"("queue")", entry.started, sent);
  if (phases.answered == never) return add_slice("wire", R"("exchange")", sent, entry.ended);
  // The peer's clock is not ours, so the two directions are drawn equally long.
  const Duration round_trip = phases.answered - sent;
  const Duration one_way = (round_trip - std::clamp(phases.held, Duration(), round_trip)) / 2;
  add_slice("wire", R"("wire")", sent, sent + one_way);
  add_slice("peer", json_string("on " + phases.peer), sent + one_way, phases.answered - one_way);
  add_slice("wire", R"("wire")", phases.answered - one_way, phases.answered);
}

// Calls that overlap go into different tracks, each of which Perfetto shows as a thread.
std::size_t Timeline::track_for(const Entry& entry) {
  const auto busy = tracks_.upper_bound(entry.started);
  const std::size_t track =
      busy == tracks_.begin() ? tracks_.size() : tracks_.extract(std::prev(busy)).mapped();
  tracks_.emplace(entry.ended, track);
  return track;
}

std::int64_t Timeline::unix_microseconds(Time time) const {
  return (time.time_since_epoch() + unix_offset_) / std::chrono::microseconds(1);
}

}  // namespace shardwire

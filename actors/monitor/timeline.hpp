#pragma once

#include <shardwire/broker/clock.hpp>
#include <shardwire/settings.hpp>
#include <shardwire/wire.pb.h>

#include <condition_variable>
#include <map>
#include <thread>

#include "actors/actor/log.hpp"
#include "storage/checkpoint/disk.hpp"

namespace shardwire {

/// Writes a worker's calls to a file in the Trace Event format, which Perfetto opens. A thread of
/// its own formats and writes them, so no call waits for the disk. Thread-safe.
class Timeline {
 public:
  /// The course of the request whose reply a call got last. A collective has only `sent`.
  struct Phases {
    Time sent;
    Time answered = never;
    Duration held{};  ///< On `peer`.
    std::string peer{};
  };

  struct Entry {
    std::string name;
    std::uint64_t id;
    std::size_t bytes;
    Status status;
    Time started;
    Time ended;
    std::unique_ptr<Phases> phases;  ///< Null if no reply came.
  };

  /// Null without the `timeline` setting. Creates the folder. Throws `Error`.
  static std::unique_ptr<Timeline> if_wanted(const Settings& settings, const Clock& clock,
                                             const Log& log);
  static std::unique_ptr<Phases> phases_of(const wire::Timing& timing, Time answered);

  Timeline(Disk::Path folder, const Clock& clock, const Log& log);

  /// Creates the file, which also gets the entries that were added before.
  Status open(std::uint32_t rank);
  void add(Entry&& entry);
  void count_dropped() { ++dropped_; }
  /// Writes what is left. Later entries are ignored.
  void close() { writer_ = {}; }

 private:
  void write_until(const std::stop_token& stop);
  void write(const std::string& text);
  void format(const Entry& entry, std::string& text);
  std::size_t track_for(const Entry& entry);
  std::int64_t unix_microseconds(Time time) const;

  const Log& log_;
  const Duration unix_offset_;
  std::shared_ptr<Disk> disk_ = real_disk();
  Disk::Path path_;  // The folder, until `open`.

  std::mutex mutex_;
  std::vector<Entry> waiting_;
  std::atomic<std::uint64_t> dropped_ = 0;
  bool has_ended_ = false;

  // For the writer's thread.
  std::unique_ptr<Disk::File> file_;
  std::uint64_t file_bytes_ = 0;
  std::uint32_t process_ = 0;
  std::multimap<Time, std::size_t> tracks_;  // By the end of each one's last call.
  std::jthread writer_;
};

}  // namespace shardwire

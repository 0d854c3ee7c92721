#include "storage/checkpoint/journal.hpp"

#include <shardwire/scheduler_state.pb.h>

#include <algorithm>
#include <cstring>

#include "proto/failure.hpp"
#include "storage/checkpoint/checkpoint_file.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {
namespace {

constexpr const char* journal_name = "journal";
constexpr const char* journal_draft_name = "journal.draft";
constexpr std::size_t least_journal_room = std::size_t{1} << 20U;

struct RecordPrefix {
  std::uint64_t size;
  std::uint64_t size_checksum;
  std::uint64_t checksum;
};

std::string record_of(const Journal::Entries& entries) {
  stored::JournalRecord record;
  record.mutable_entries()->insert(entries.begin(), entries.end());
  const std::string body = record.SerializeAsString();
  const RecordPrefix prefix{body.size(), hash_key(body.size()),
                            XXH3_64bits(body.data(), body.size())};
  return std::string(reinterpret_cast<const char*>(&prefix), sizeof prefix) + body;
}

enum class RecordState : std::uint8_t { whole, unfinished, damaged };

/// Removes the first record from `bytes`. A crash leaves the last one cut short, or padded.
RecordState take_record(std::span<const char>& bytes, stored::JournalRecord& record) {
  RecordPrefix prefix{};
  if (bytes.size() < sizeof prefix) return RecordState::unfinished;
  std::memcpy(&prefix, bytes.data(), sizeof prefix);
  bytes = bytes.subspan(sizeof prefix);
  if (prefix.size_checksum != hash_key(prefix.size))
    return std::ranges::count(bytes, 0) == std::ssize(bytes) ? RecordState::unfinished
                                                             : RecordState::damaged;
  if (prefix.size > bytes.size()) return RecordState::unfinished;
  const std::span body = bytes.first(prefix.size);
  bytes = bytes.subspan(prefix.size);
  if (prefix.checksum != XXH3_64bits(body.data(), body.size()))
    return bytes.empty() ? RecordState::unfinished : RecordState::damaged;
  return parse_stored(body, record) ? RecordState::whole : RecordState::damaged;
}

}  // namespace

void Journal::apply(const auto& changes) {
  for (const auto& [name, value] : changes) {
    if (value.empty()) {
      entries_.erase(name);
    } else {
      entries_[name] = value;
    }
  }
}

Journal::Journal(Disk& disk, Disk::Path folder) : disk_(disk), folder_(std::move(folder)) {
  disk_.make_folder(folder_);
  lock_ = disk_.lock(folder_ / "journal.lock");
  if (disk_.list(folder_).contains(journal_name)) read();
}

// The first record was synced before the file got its name, so it cannot be unfinished.
void Journal::read() {
  const Bytes file = disk_.map(folder_ / journal_name);
  std::span<const char> bytes = file.span_of<const char>();
  for (bool is_first = true;; is_first = false) {
    stored::JournalRecord record;
    const RecordState state = take_record(bytes, record);
    if (state == RecordState::unfinished && !is_first) return;
    if (state != RecordState::whole)
      throw Error(about_file(folder_ / journal_name, {Code::damaged, "a checksum does not match"}));
    apply(record.entries());
  }
}

void Journal::write(const Entries& changes) {
  apply(changes);
  const std::string record = record_of(changes);
  if (record.size() > room_) return rewrite();
  room_ -= record.size();
  file_->append(std::as_bytes(std::span(record)));
  file_->sync();
}

void Journal::rewrite() {
  const std::string record = record_of(entries_);
  file_ = disk_.create(folder_ / journal_draft_name);
  file_->append(std::as_bytes(std::span(record)));
  file_->sync();
  disk_.rename(folder_ / journal_draft_name, folder_ / journal_name);
  disk_.sync_folder(folder_);
  room_ = std::max(least_journal_room, 4 * record.size());
}

}  // namespace shardwire

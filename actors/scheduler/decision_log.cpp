#include "actors/scheduler/decision_log.hpp"

#include "actors/protocol/streams.hpp"
#include "storage/checkpoint/checkpoint_file.hpp"

namespace shardwire {
namespace {

constexpr std::uint32_t state_format = 1;
constexpr int max_remembered_runs = 1000;
constexpr std::string_view peer_prefix = "peer ";

std::string flags_of(const stored::Job& job) {
  return fmt::format("--servers {} --workers {} --partitions {} --replicas {}", job.servers(),
                     job.workers(), job.partitions(), job.replicas());
}

}  // namespace

DecisionLog::DecisionLog(const Context& context, Endpoint& endpoint, const JobShape& shape)
    : context_(context) {
  const std::string& folder = *context.settings.state_dir;
  if (folder.empty()) return;
  const Status opened = status_of_running([&] {
    if (folder.find("://") != std::string::npos)
      fail(Code::invalid_argument, "it must be on a file system");
    journal_ = std::make_shared<Journal>(*context.platform.disk, folder);
    stored::Runs runs = begin_job(shape);
    links_.emplace(endpoint, job_.id(), std::move(runs),
                   std::set{metrics_stream, replication_stream, mirror_stream},
                   static_cast<DurableLinks::Owner&>(*this));
    for (const auto& [name, bytes] : journal_->entries()) {
      stored::Peer peer;
      if (!name.starts_with(peer_prefix) || !parse_stored(bytes, peer)) continue;
      links_->restore(peer);
      restored_peers_.push_back(peer.id());
    }
  });
  const Status locked(Code::busy, "another scheduler is running on it");
  within(fmt::format("cannot use the state folder {:?}", folder),
         opened.code() == Code::busy ? locked : opened)
      .value();
}

stored::Runs DecisionLog::begin_job(const JobShape& shape) {
  job_.set_format(state_format);
  job_.set_id(context_.loop.random() | 1U);
  job_.set_servers(shape.servers);
  job_.set_workers(shape.workers);
  job_.set_partitions(shape.partitions);
  job_.set_replicas(shape.replicas);

  Journal::Entries changes;
  stored::Job earlier;
  if (read("job", earlier) && earlier.format() != state_format)
    fail(Code::unsupported, "it has format {}, which needs a newer Shardwire", earlier.format());
  if (earlier.has_ended() || !journal_->entries().contains("members")) {
    for (const auto& [name, bytes] : journal_->entries()) changes[name];
  } else if (flags_of(earlier) == flags_of(job_)) {
    job_ = earlier;
    job_.set_restarts(earlier.restarts() + 1);
  } else {
    fail(Code::conflict,
         "it is of a job with `{}`, not `{}`. Give the same flags, or another folder for a new job",
         flags_of(earlier), flags_of(job_));
  }
  stored::Runs runs = begin_run();
  changes["runs"] = runs.SerializeAsString();
  changes["job"] = job_.SerializeAsString();
  journal_->write(changes);
  entries_["job"] = {[this] { return job_.SerializeAsString(); }, changes["job"]};
  return runs;
}

// The numbers begin at random, so that a scheduler on an old copy of the folder does not repeat the
// decisions of the real one.
stored::Runs DecisionLog::begin_run() {
  stored::Runs runs;
  if (job_.restarts() != 0 && read("runs", runs))
    runs.mutable_runs()->rbegin()->set_last(job_.decision());
  entries_.erase("runs");
  if (runs.runs_size() == max_remembered_runs) runs.mutable_runs()->DeleteSubrange(0, 1);
  job_.set_decision((job_.restarts() << 40U) + 1 + (context_.loop.random() >> 25U));
  runs.add_runs()->set_first(job_.decision());
  return runs;
}

bool DecisionLog::read(const std::string& name, google::protobuf::MessageLite& message) {
  const auto found = journal_->entries().find(name);
  if (found == journal_->entries().end()) return false;
  if (!parse_stored(found->second, message))
    fail(Code::damaged, "the state folder's entry {:?} cannot be parsed", name);
  entries_[name].written = found->second;
  return true;
}

void DecisionLog::open() {
  is_open_ = journal_ != nullptr;
  schedule();
}

bool DecisionLog::end() {
  if (!is_on()) return true;
  has_changes_ |= !job_.has_ended();
  job_.set_has_ended(true);
  open();
  return !is_flushing_;
}

void DecisionLog::close() {
  is_open_ = false;
  journal_ = nullptr;
}

void DecisionLog::on_change(bool covers_new_mail) {
  has_changes_ = true;
  awaits_mail_ |= covers_new_mail;
  schedule();
}

void DecisionLog::on_unknown_peer(const Status& cause, bool is_of_this_job) {
  context_.defer([this, cause, is_of_this_job] { when_unknown_peer_dials(cause, is_of_this_job); });
}

void DecisionLog::schedule() {
  if (is_open_ && has_changes_ && !std::exchange(is_flushing_, true))
    context_.defer([this] { flush(); });
}

void DecisionLog::flush() {
  if (!is_open_) return;
  if (std::exchange(awaits_mail_, false)) return context_.defer([this] { flush(); });
  has_changes_ = false;
  const DurableLinks::Batch batch = links_->take_batch();
  job_.set_decision(batch.decision);
  Journal::Entries changes;
  for (const auto& [id, peer] : batch.peers)
    changes[fmt::format("{}{}", peer_prefix, id)] = peer ? peer->SerializeAsString() : "";
  for (auto& [name, entry] : entries_) {
    if (std::string bytes = entry.store(); bytes != entry.written)
      changes[name] = entry.written = std::move(bytes);
  }
  const auto then = [this, batch](const Status& status) {
    if (!is_open_) return;
    if (!status.ok()) return when_write_fails(within("cannot write the scheduler's state", status));
    links_->release(batch);
    is_flushing_ = false;
    schedule();
  };
  if (changes.empty()) return then({});
  executor_.run([journal = journal_, changes = std::move(changes)] { journal->write(changes); },
                then);
}

}  // namespace shardwire

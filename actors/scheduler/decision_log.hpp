#pragma once

#include "actors/actor/blocking_executor.hpp"
#include "actors/protocol/job_shape.hpp"
#include "storage/checkpoint/journal.hpp"
#include "transport/delivery/durable_links.hpp"

namespace shardwire {

/// Keeps the scheduler's state in its state folder. No frame leaves the scheduler until the state
/// that led to it is on disk. docs/restarts.md has the protocol. Without the setting it does
/// nothing.
class DecisionLog final : DurableLinks::Owner {
 public:
  /// Reads the folder, and restores the endpoint's peers. Throws `Error`.
  DecisionLog(const Context& context, Endpoint& endpoint, const JobShape& shape);

  /// Calls `part.restore` now if the folder has that entry, and `part.store` before each write,
  /// which is always between two messages. Only the entries that have changed are written.
  template <class Stored>
  void keep(const std::string& name, auto& part) {
    if (!is_on()) return;
    if (Stored stored; read(name, stored)) part.restore(stored);
    entries_[name].store = [&part] {
      Stored stored;
      part.store(stored);
      return stored.SerializeAsString();
    };
  }
  /// As `DurableLinks::resume`.
  void resume(const ReturnAddress& request) { links_->resume(request); }

  /// Nothing is written or sent before this.
  void open();
  /// Marks the job as ended, so that the folder's next scheduler starts a new one. Call it until it
  /// returns true.
  bool end();
  /// Unlocks the folder. No held frame will be sent.
  void close();
  /// Expires when this object ends.
  std::weak_ptr<DecisionLog> weak() const { return self_; }

  bool is_on() const { return links_.has_value(); }
  std::uint64_t restarts() const { return job_.restarts(); }
  const std::vector<PeerId>& restored_peers() const { return restored_peers_; }
  bool is_restored(PeerId peer) const { return std::ranges::count(restored_peers_, peer) != 0; }

  std::function<void(const Status&)> when_write_fails;
  std::function<void(const Status&, bool is_of_this_job)> when_unknown_peer_dials;

 private:
  struct Entry {
    std::function<std::string()> store;
    std::string written;
  };

  void on_change(bool covers_new_mail) override;
  void on_unknown_peer(const Status& cause, bool is_of_this_job) override;

  stored::Runs begin_job(const JobShape& shape);
  stored::Runs begin_run();
  bool read(const std::string& name, google::protobuf::MessageLite& message);
  void schedule();
  void flush();

  const Context& context_;
  std::shared_ptr<Journal> journal_;  // Once it is open, only the executor's tasks use it.
  stored::Job job_;
  std::optional<DurableLinks> links_;
  std::vector<PeerId> restored_peers_;
  std::map<std::string, Entry> entries_;
  bool is_open_ = false;
  bool has_changes_ = false;
  bool is_flushing_ = false;
  bool awaits_mail_ = false;
  BlockingExecutor executor_{context_};
  std::shared_ptr<DecisionLog> self_{this, [](DecisionLog*) {}};
};

}  // namespace shardwire

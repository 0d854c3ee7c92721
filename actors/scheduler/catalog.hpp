#pragma once

#include <shardwire/table_definition.hpp>

#include <list>
#include <map>
#include <set>
#include <vector>

#include "actors/protocol/streams.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// The scheduler's list of tables. Creating or dropping one is passed on to every shard, and the
/// worker is answered when they all have. Since only the scheduler does so, all shards see the
/// same changes in the same order.
class Catalog {
 public:
  /// `set_alarm` gives a timer that has `expire` called at that time. `on_dropped` gets a table's
  /// id.
  Catalog(Endpoint& endpoint, std::vector<PeerId> shards, std::function<Timer(Time)> set_alarm,
          std::function<void(std::uint64_t)> on_dropped)
      : endpoint_(endpoint),
        shards_(std::move(shards)),
        set_alarm_(std::move(set_alarm)),
        on_dropped_(std::move(on_dropped)) {}

  void open(const ReturnAddress& from, const wire::TableDefinition& message);
  void find(const ReturnAddress& from, const std::string& name);
  void list(const ReturnAddress& from) const;
  void drop(const ReturnAddress& from, std::uint64_t id);

  /// By name, with those that are still being created.
  std::vector<wire::TableEntry> entries() const;
  void set_shards(std::vector<PeerId> shards) { shards_ = std::move(shards); }

  /// For a load. Gives the table of that name or, counting it among `new_tables`, one that `adopt`
  /// can add when the shards have it. Throws `Error` if there is no room.
  wire::TableEntry plan(const TableDefinition& saved, std::size_t& new_tables);
  void adopt(const wire::TableEntry& table);
  /// Whether the shards have answered every change.
  bool is_settled() const { return changes_.empty(); }

  /// Takes a shard's reply to a change.
  void on(const Reply& reply);

  /// Tells the workers whose time is up which shard they were waiting for.
  void expire(Time now);

 private:
  struct Entry {
    std::uint64_t id;
    TableDefinition definition;
    std::uint64_t creation;  // The change that makes it.
  };

  struct Asker {
    ReturnAddress address;
    Timer deadline;
  };

  struct Change {
    std::string creates;  // The table's name, unless this is a drop.
    std::set<PeerId> awaited;
    Status status;
    std::list<Asker> askers;
  };

  std::uint64_t start_change(const wire::Header& request, std::string creates);
  void remove(std::map<std::string, Entry>::iterator entry);
  void answer_with(const Entry& entry, const ReturnAddress& to);

  Endpoint& endpoint_;
  std::vector<PeerId> shards_;
  std::function<Timer(Time)> set_alarm_;
  std::function<void(std::uint64_t)> on_dropped_;
  std::map<std::string, Entry> tables_;
  std::map<std::uint64_t, Change> changes_;
  std::uint64_t next_id_ = first_table_stream;
  std::uint64_t last_change_ = 0;
};

}  // namespace shardwire

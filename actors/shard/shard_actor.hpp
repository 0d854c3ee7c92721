#pragma once

#include <map>

#include "actors/report.hpp"
#include "actors/runtime/actor.hpp"
#include "storage/row_table.hpp"
#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Where a shard stands in its job.
struct ShardPlace {
  Address scheduler;
  Address listen;
  Address advertise{};  ///< An empty host or port 0 means the bound one.
  std::optional<int> rank{};
  std::uint64_t server = 0;
  int index = 0;
};

/// Owns its part of every table, and answers workers' requests for those rows.
class ShardActor final : public Actor {
 public:
  /// Throws `Error` if it cannot listen.
  ShardActor(Context context, const ShardPlace& place, std::shared_ptr<Report> report);

  using Actor::on;
  void on(Request& request) override;
  void on(Reply& reply) override;
  void on(PeerLost& lost) override;
  void on(Stop& stop) override;

 private:
  Status serve(const Request& request, Frame& reply);
  Status obey_scheduler(const wire::Header& header);
  Status answer_worker(const Request& request, Frame& reply);
  Status run_narrow_batch(RowTable& table, const Request& request, Frame& reply) const;
  Status run_batch(RowTable& table, const Request& request, Frame& reply) const;
  void end(const Status& outcome);

  std::shared_ptr<Report> report_;
  Endpoint endpoint_;
  PeerId scheduler_ = 0;
  std::uint32_t partitions_ = 0;
  std::uint64_t routing_epoch_ = 0;
  std::map<std::uint64_t, RowTable> tables_;
  std::optional<Status> verdict_;  // How the job ended.
};

}  // namespace shardwire

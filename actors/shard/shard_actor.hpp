#pragma once

#include "actors/report.hpp"
#include "actors/service/service_actor.hpp"
#include "actors/shard/loader.hpp"
#include "actors/shard/saver.hpp"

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
  ShardActor(Context context, Runtime& runtime, const ShardPlace& place,
             std::shared_ptr<Report> report);

  using Actor::on;
  void on(Request& request) override;
  void on(Reply& reply) override;
  void on(PeerLost& lost) override;
  void on(LinkChanged& change) override { monitor_.note(change); }
  void on(EnterBarrier& entry) override;
  void on(Alarm& alarm) override;
  void on(ErrandDone& done) override;
  void on(Stop& stop) override;

 private:
  void obey_scheduler(Request& request);

  void create_table(const wire::TableEntry& entry);
  Status take_step(const wire::Step& step);
  void answer_worker(Request& request);
  void on_joined(const Reply& reply);
  wire::NodeSurvey survey() const;
  void serve_parked();
  void refuse(const Request& request, const Status& cause);
  void end(const Status& outcome);

  std::shared_ptr<Report> report_;
  Monitor& monitor_;
  bool is_first_;
  Endpoint endpoint_;
  PeerId scheduler_ = 0;
  std::uint64_t routing_epoch_ = 0;
  Holdings holdings_;
  Errands errands_;
  Saver saver_;
  Loader loader_;
  std::shared_ptr<wire::NodeSurvey> served_ =
      std::make_shared<wire::NodeSurvey>();  // By its services.
  HostedServices services_;
  std::vector<Request> parked_;              // Mostly for tables that are loading.
  std::vector<EnterBarrier> early_entries_;  // Until it has joined.
  std::map<std::uint64_t, std::shared_ptr<Report>> barriers_;  // Its open entries, by number.
  std::uint64_t last_barrier_ = 0;
  std::optional<Status> verdict_;  // How the job ended.
};

}  // namespace shardwire

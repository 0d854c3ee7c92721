#pragma once

#include "actors/requests/bag_plan.hpp"
#include "actors/requests/joint_call.hpp"

namespace shardwire {

/// Pulls or updates bags. Either the shards pool and this call sums their partial vectors, or a
/// member `BatchCall` transfers the rows and this call pools them locally.
class BagCall final : public JointCall {
 public:
  BagCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
          std::uint8_t call_priority, const Bags& bags, std::span<float> vectors,
          const PullOptions& options);
  /// An update, unless the constructor above passes another `operation`.
  BagCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
          std::uint8_t call_priority, const Bags& bags, std::span<const float> gradients,
          const WireOptions& options, wire::Batch::Operation operation = wire::Batch::UPDATE);

  Status check() override;
  void make_parts() override;
  Status absorb(std::size_t part, Frame& reply) override;
  bool finish_slice() override;

 private:
  std::string subject() const override;
  void conclude(const Status& status) override;

  bool shards_should_pool() const;
  bool fits_one_request_per_shard() const;
  void pool_locally();
  void spread_gradients();
  void pool_on_shards();
  Bytes gradients_of(const BagChunk& chunk) const;

  std::shared_ptr<OpenTable> table_;
  std::size_t dim_;
  wire::Batch::Operation operation_;
  bool narrow_;
  bool wants_found_ = false;
  Bags bags_;  // Valid only until `make_parts` returns, as is `gradients_`.
  std::span<const float> gradients_;
  std::span<float> vectors_;
  std::optional<BagPlan> plan_;
  View<float> rows_;  // By unique index, when pooling locally.
  BagSlice pooled_;   // The slice that was pooled last.
  std::vector<BagChunk> chunks_;
};

}  // namespace shardwire

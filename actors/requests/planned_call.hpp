#pragma once

#include "actors/requests/batch_plan.hpp"
#include "actors/requests/row_call.hpp"

namespace shardwire {

class Session;

/// A pull or an update whose keys are planned already, and whose rows are in the plan's order. It
/// shares ownership of those rows, so it borrows nothing and copies nothing that a link can share.
class PlannedCall final : public RowCall {
 public:
  /// An update of a synchronous table is staged, but no step lists that table because of it.
  PlannedCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
              std::uint8_t call_priority, wire::Batch::Operation operation, BatchPlan plan,
              View<float> rows);

  /// Room for `floats`, in memory that the session's links can share if there is any left.
  static View<float> allocate_rows(const Session& session, std::size_t floats);

  Status check() override;
  void make_parts() override;
  void on_submit() override {}
  Status absorb(std::size_t part, Frame& reply) override;
  /// A pull's result, once it has succeeded. After a failover it is not in the memory that was
  /// given.
  View<float> take_rows() { return std::exchange(rows_, {}); }

 private:
  std::string subject() const override;
  void conclude(const Status& status) override;

  std::shared_ptr<OpenTable> table_;
  wire::Batch::Operation operation_;
  bool narrow_;
  BatchPlan plan_;
  View<float> rows_;
  RecycledVector<std::pair<std::size_t, std::size_t>>
      chunks_;  // Each part's offset and size in `rows_`.
};

}  // namespace shardwire

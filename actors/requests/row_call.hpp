#pragma once

#include "actors/call/call.hpp"
#include "actors/requests/batch_plan.hpp"
#include "actors/worker/open_tables.hpp"

namespace shardwire {

/// A call on a table's rows. The caller's thread prepares it in two steps, `check` and
/// `make_parts`, so that a `JointCall` can check all its members and then reserve memory once.
class RowCall : public Call {
 public:
  using Call::Call;

  static Rpc start(const std::shared_ptr<RowCall>& call);

  /// Validates the arguments, and sets `label.bytes` and `scratch_bytes`.
  virtual Status check() = 0;
  /// Builds the requests. Throws std::bad_alloc, or `Error` if interrupted.
  virtual void make_parts() = 0;
  void on_submit() override {
    if (staged_in_ != nullptr) staged_in_->has_staged = true;
  }

  std::size_t scratch_bytes = 0;  ///< Memory that the call may hold beyond `label.bytes`.

 protected:
  static Kind kind_of(wire::Batch::Operation operation);
  /// The rows in one slice of work. A short row counts as 16 floats, since it costs a cache miss.
  static std::size_t rows_per_slice(std::size_t dim) {
    return floats_per_slice / std::max<std::size_t>(dim, 16);
  }
  std::size_t rows_per_chunk(std::size_t row_bytes) const;
  Status check_operation(const OpenTable& table, wire::Batch::Operation operation,
                         std::size_t keys) const;
  /// Builds the header that all chunks share. Assigns the step number of a non-empty update.
  wire::Batch make_batch(OpenTable& table, wire::Batch::Operation operation, bool narrow,
                         const BatchPlan& plan);

 private:
  void warn_if_over_limit(OpenTable& table, std::size_t keys) const;

  OpenTable* staged_in_ = nullptr;
};

}  // namespace shardwire

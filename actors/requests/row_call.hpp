#pragma once

#include "actors/call/call.hpp"
#include "actors/worker/open_tables.hpp"

namespace shardwire {

/// A call on rows. The caller's thread prepares it in two steps, so that one made of several is
/// checked whole, and waits for room once.
class RowCall : public Call {
 public:
  using Call::Call;

  /// Prepares and submits the call.
  static Rpc start(const std::shared_ptr<RowCall>& call);

  /// Sets the label's bytes too.
  virtual Status check() = 0;
  /// Makes its parts. Throws std::bad_alloc, or `Error` if it is interrupted.
  virtual void make_parts() = 0;
  void on_submit() override {
    if (staged_in_ != nullptr) staged_in_->has_staged = true;
  }

  std::size_t scratch_bytes = 0;  ///< What it may hold beyond its label's bytes. Set by `check`.

 protected:
  static Kind kind_of(wire::Batch::Operation operation);
  /// How many rows make `floats_per_slice`. A narrow row still costs a cache miss.
  static std::size_t rows_per_slice(std::size_t dim) {
    return floats_per_slice / std::max<std::size_t>(dim, 16);
  }
  Status check_operation(const OpenTable& table, wire::Batch::Operation operation,
                         std::size_t keys) const;
  /// What all its chunks say. An update with keys takes its step number here.
  wire::Batch make_batch(OpenTable& table, wire::Batch::Operation operation, bool narrow,
                         std::size_t keys);

 private:
  OpenTable* staged_in_ = nullptr;
};

}  // namespace shardwire

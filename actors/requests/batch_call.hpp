#pragma once

#include <shardwire/table.hpp>

#include "actors/requests/batch_rows.hpp"
#include "actors/requests/row_call.hpp"

namespace shardwire {

/// The arguments of any call on a table's rows. Fields that the operation does not use stay empty.
struct BatchArguments {
  wire::Batch::Operation operation;
  std::span<const Key> keys;
  Rows<const float> input{};
  Rows<float> output{};
  std::span<std::uint8_t> found{};
  std::optional<std::chrono::milliseconds> timeout{};
  bool narrow = false;              ///< Rows are sent as bfloat16.
  const BatchPlan* plan = nullptr;  ///< Set if the keys are already planned.
};

/// Splits a batch into chunks for the shards, and copies their replies into the caller's rows.
class BatchCall final : public RowCall {
 public:
  BatchCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
            std::uint8_t call_priority, BatchArguments&& arguments);

  Status check() override;
  void make_parts() override;
  Status absorb(std::size_t part, Frame& reply) override;
  bool finish_slice() override;
  bool copy_input_slice() override;

 private:
  struct SentChunk : Chunk {
    Bytes borrowed{};                 // The caller's input, if the chunk is sent without a copy.
    const float* in_place = nullptr;  // Reply rows that arrive at this address need no copy.
  };

  std::string subject() const override;
  void return_buffers() override;
  void conclude(const Status& status) override;

  bool takes_rows() const;
  bool gives_rows() const;
  std::size_t bytes_per_key() const;

  Status claim_slots();
  Status check_sizes() const;

  BatchPlan make_plan() const;
  BatchLayout layout() const;
  View<float> lendable(const SlotsMemory* slots) const;
  void release_slots(Code code);

  std::shared_ptr<OpenTable> table_;
  std::size_t dim_;  // Floats for each key, including any optimizer state.
  wire::Batch::Operation operation_;
  bool narrow_;
  std::span<const Key> keys_;  // Valid only until `make_parts` returns.
  Rows<const float> input_;
  Rows<float> output_;
  std::span<std::uint8_t> found_;
  std::shared_ptr<SlotsMemory> claimed_input_;
  std::shared_ptr<SlotsMemory> claimed_output_;

  BatchPlan plan_;
  RecycledVector<SentChunk> chunks_;
  std::size_t chunks_copied_ = 0;
  std::size_t repeats_filled_ = 0;
  bool has_new_pages_ = false;  // The slots have left the pages that were lent to the shards.
};

}  // namespace shardwire

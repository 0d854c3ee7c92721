#include "actors/requests/batch_call.hpp"

#include <shardwire/resource.hpp>

#include <algorithm>
#include <functional>

#include "actors/requests/slots_memory.hpp"
#include "actors/runtime/waiting.hpp"
#include "actors/worker/session.hpp"
#include "proto/failure.hpp"
#include "storage/kernels/element_kernels.hpp"

namespace shardwire {
namespace {

using wire::Batch;

Status check_rows(std::string_view what, std::size_t floats, const SlotsMemory* slots,
                  std::size_t keys, std::size_t dim) {
  if (slots == nullptr) {
    if (floats == keys * dim) return {};
    return failure(Code::invalid_argument, "{} keys of dim {} need {} floats, but the {} has {}",
                   keys, dim, keys * dim, what, floats);
  }
  if (slots->dim() == dim && floats >= keys * dim) return {};
  return failure(Code::invalid_argument, "{} keys of dim {} don't fit the {}, {} slots of dim {}",
                 keys, dim, what, floats / slots->dim(), slots->dim());
}

/// Whether writing a row to `output` could overwrite another key's input before it is sent.
bool partially_overlaps(std::span<const float> input, std::span<const float> output) {
  return input.data() != output.data() &&
         std::less()(input.data(), output.data() + output.size()) &&
         std::less()(output.data(), input.data() + input.size());
}

}  // namespace

BatchCall::BatchCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
                     std::uint8_t call_priority, BatchArguments&& arguments)
    : RowCall(std::move(session), kind_of(arguments.operation), arguments.timeout),
      table_(std::move(table)),
      dim_(table_->definition.dim + (arguments.operation == Batch::PUT_WITH_STATE
                                         ? optimizer_state_width(table_->definition)
                                         : 0)),
      operation_(arguments.operation),
      narrow_(arguments.narrow),
      keys_(arguments.keys),
      input_(std::move(arguments.input)),
      output_(std::move(arguments.output)),
      found_(arguments.found) {
  constexpr std::array<std::string_view, 8> names{
      "pull", "pull", "put", "add", "update", "update_and_pull", "erase", "put"};
  label = {names.at(operation_), table_->definition.name};
  priority = call_priority;
  is_synchronous = table_->is_synchronous();
  if (arguments.plan != nullptr) plan_ = *arguments.plan;
}

bool BatchCall::takes_rows() const { return kind() == Kind::write && operation_ != Batch::ERASE; }

bool BatchCall::gives_rows() const {
  return kind() == Kind::read || operation_ == Batch::UPDATE_AND_PULL;
}

std::size_t BatchCall::bytes_per_key() const {
  const std::size_t rows = (takes_rows() ? 1 : 0) + (gives_rows() ? 1 : 0);
  return sizeof(Key) + (rows * dim_ * sizeof(float));
}

std::string BatchCall::subject() const {
  constexpr std::array verbs{"pull from", "pull from",          "put to",     "add to",
                             "update of", "update_and_pull of", "erase from", "put to"};
  return fmt::format("{} table {:?}", verbs.at(operation_), table_->definition.name);
}

Status BatchCall::check() {
  if (Status status = claim_slots(); !status.ok()) return status;
  if (Status status = check_sizes(); !status.ok()) return status;
  label.bytes = keys_.size() * bytes_per_key();
  scratch_bytes = overhead_for(keys_.size(), label.bytes);
  return {};
}

Status BatchCall::claim_slots() {
  const auto claim = [](const std::shared_ptr<SlotsMemory>& slots, auto& claimed) {
    if (slots && slots->claim()) claimed = slots;
    return claimed == slots;
  };
  if (claim(output_.slots_, claimed_output_) &&
      (input_.slots_ == output_.slots_ || claim(input_.slots_, claimed_input_))) {
    return {};
  }
  return {Code::busy, "the slots are in use by another call"};
}

Status BatchCall::check_sizes() const {
  const std::size_t keys = keys_.size();
  if (Status status = check_operation(*table_, operation_, keys); !status.ok()) return status;
  if (!found_.empty() && found_.size() != keys) {
    return failure(Code::invalid_argument, "{} keys need as many found flags, not {}", keys,
                   found_.size());
  }
  if (takes_rows()) {
    Status status = check_rows("input", input_.values_.size(), input_.slots_.get(), keys, dim_);
    if (!status.ok()) return status;
  }
  if (!gives_rows()) return {};
  return check_rows("output", output_.values_.size(), output_.slots_.get(), keys, dim_);
}

BatchLayout BatchCall::layout() const { return {plan_, dim_, narrow_, session_of(*this).pool()}; }

View<float> BatchCall::lendable(const SlotsMemory* slots) const {
  const std::size_t floats = keys_.size() * dim_;
  const bool is_worth_it = slots != nullptr && floats * sizeof(float) >= least_lent_bytes &&
                           (kind() == Kind::read || slots->should_lend_to_write(floats));
  return is_worth_it ? slots->lendable() : View<float>();
}

BatchPlan BatchCall::make_plan() const {
  Shards shards = session_of(*this).shards();
  // A local shard fills a repeated slot faster than we can deduplicate the keys.
  const bool verbatim =
      session_of(*this).is_one_local_shard(*shards) && kind() == Kind::read && found_.empty();
  return verbatim ? plan_verbatim(keys_, std::move(shards))
                  : plan_batch(keys_, table_->definition.routing, std::move(shards));
}

void BatchCall::make_parts() {
  if (plan_.shard_ends.empty()) plan_ = make_plan();
  // A primary that dies may have overwritten the input, which its backup then needs.
  const bool needs_own_input =
      partially_overlaps(input_.values_, output_.values_) ||
      (input_.values_.data() == output_.values_.data() && session_of(*this).is_replicated());
  BatchInput input(layout(), input_.values_, lendable(input_.slots_.get()), !needs_own_input,
                   operation_ == Batch::PUT || operation_ == Batch::PUT_WITH_STATE);
  BatchOutput output(layout(), output_.values_, lendable(output_.slots_.get()));
  Batch batch = make_batch(*table_, operation_, narrow_, plan_);
  batch.set_report_found(!found_.empty());

  const std::size_t row_bytes = operation_ == Batch::ERASE ? sizeof(Key) : dim_ * sizeof(float);
  const std::size_t chunk_rows = rows_per_chunk(row_bytes);
  const std::size_t chunks_between_checks =
      std::max<std::size_t>(items_between_checks(row_bytes) / chunk_rows, 1);
  plan_.for_each_chunk(chunk_rows, [&](std::size_t shard, std::size_t first, std::size_t count) {
    SentChunk& chunk =
        chunks_.emplace_back(SentChunk{{first, count, plan_.shards->sharing[shard]}});
    Outgoing& request = add_part(shard, chunk.sharing);
    request.bytes = count * bytes_per_key();
    request.frame.header.set_stream(table_->id);
    request.frame.header.mutable_batch()->MergeFrom(batch);
    request.frame.parts[0] = plan_.keys.slice(first, count).as<const std::byte>();
    if (takes_rows()) chunk.borrowed = input.attach(chunk, request.frame);
    if (takes_rows() && narrow_) request.finish = narrowing_of(request.frame);
    if (gives_rows()) chunk.in_place = output.attach(chunk, request.frame);
    if (chunks_.size() % chunks_between_checks == 0) throw_if_interrupted();
  });
  if (takes_rows()) input.merge_repeats();
}

Status BatchCall::absorb(std::size_t part, Frame& reply) {
  if (output_.values_.empty()) return {};
  const SentChunk& chunk = chunks_[part];
  View<float> widened;
  if (narrow_) {
    widened = allocate<float>(reply.parts[0].size() / 2);
    widen(Type::bfloat16, reply.parts[0].data(), widened.data(), widened.size());
  }
  const std::span<const float> rows =
      narrow_ ? widened.span() : reply.parts[0].span_of<const float>();
  const std::span<const std::uint8_t> found = reply.parts[1].span_of<const std::uint8_t>();
  const BatchLayout batch = layout();
  if (claimed_output_) has_new_pages_ |= claimed_output_->leave_unreusable_pages();
  const bool in_place = !rows.empty() && rows.data() == chunk.in_place &&
                        (!has_new_pages_ || Segment::of(reply.parts[0]) == nullptr);
  if (found.size() != (found_.empty() ? 0 : chunk.count) ||
      !(in_place || scatter(batch, chunk, rows, output_.values_))) {
    return {Code::protocol_error, "a shard's reply has the wrong size"};
  }
  for (std::size_t i = 0; i < found.size(); ++i) found_[batch.slot_of(chunk.first + i)] = found[i];
  return {};
}

bool BatchCall::finish_slice() {
  if (output_.values_.empty() || plan_.repeats.empty()) return true;
  const auto left = plan_.repeats.span().subspan(repeats_filled_);
  const auto slice = left.first(std::min(left.size(), rows_per_slice(dim_)));
  float* const out = output_.values_.data();
  const std::uint32_t* slots = plan_.slots.data();
  for (const auto [slot, unique_index] : slice) {
    std::copy_n(out + (slots[unique_index] * dim_), dim_, out + (slot * dim_));
    if (!found_.empty()) found_[slot] = found_[slots[unique_index]];
  }
  repeats_filled_ += slice.size();
  return slice.size() == left.size();
}

bool BatchCall::copy_input_slice() {
  for (std::size_t bytes = 0; chunks_copied_ < chunks_.size(); ++chunks_copied_) {
    if (bytes >= floats_per_slice * sizeof(float)) return false;
    bytes += chunks_[chunks_copied_].borrowed.size();
    chunks_[chunks_copied_].borrowed.give_back();
  }
  return true;
}

void BatchCall::return_buffers() {
  for (SentChunk& chunk : chunks_) chunk.borrowed.give_back();
  release_slots(Code::cancelled);
}

void BatchCall::conclude(const Status& status) {
  for (SentChunk& chunk : chunks_) chunk.borrowed.give_back();
  plan_ = {};
  release_slots(status.code());
}

void BatchCall::release_slots(Code code) {
  input_ = {};
  output_ = {};
  if (claimed_input_) std::exchange(claimed_input_, nullptr)->release(code, kind() == Kind::write);
  if (claimed_output_)
    std::exchange(claimed_output_, nullptr)->release(code, kind() == Kind::write);
}

}  // namespace shardwire

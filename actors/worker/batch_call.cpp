#include "actors/worker/batch_call.hpp"

#include <algorithm>
#include <functional>

#include "actors/worker/session.hpp"
#include "actors/worker/slots_memory.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

using wire::Batch;

// What a call costs the in-flight budget besides its keys and rows.
constexpr std::size_t call_overhead_bytes = 1024;

bool is_pull(Batch::Operation operation) {
  return operation == Batch::PULL || operation == Batch::PEEK;
}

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

/// Whether rows that land in `output` could overwrite other keys' input before it has left.
bool overlaps_askew(std::span<const float> input, std::span<const float> output) {
  return input.data() != output.data() &&
         std::less()(input.data(), output.data() + output.size()) &&
         std::less()(output.data(), input.data() + input.size());
}

}  // namespace

Rpc BatchCall::start(const std::shared_ptr<Session>& session, std::shared_ptr<OpenTable> table,
                     BatchArguments arguments) {
  const auto call = std::make_shared<BatchCall>(session, std::move(table), std::move(arguments));
  return session->submit(call, call->prepare());
}

BatchCall::BatchCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
                     BatchArguments arguments)
    : Call(std::move(session), is_pull(arguments.operation) ? Kind::read : Kind::write,
           arguments.timeout),
      table_(std::move(table)),
      dim_(table_->definition.dim),
      operation_(arguments.operation),
      keys_(arguments.keys),
      input_(std::move(arguments.input)),
      output_(std::move(arguments.output)),
      found_(arguments.found) {}

bool BatchCall::takes_rows() const { return !is_pull(operation_) && operation_ != Batch::ERASE; }

bool BatchCall::gives_rows() const {
  return is_pull(operation_) || operation_ == Batch::UPDATE_AND_PULL;
}

std::string BatchCall::subject() const {
  constexpr std::array verbs{"pull from", "pull from",          "put to",    "add to",
                             "update of", "update_and_pull of", "erase from"};
  return fmt::format("{} table {:?}", verbs.at(operation_), table_->definition.name);
}

Status BatchCall::prepare() try {
  if (Status status = claim_slots(); !status.ok()) return status;
  if (Status status = check_sizes(); !status.ok()) return status;
  const std::size_t rows = (takes_rows() ? 1 : 0) + (gives_rows() ? 1 : 0);
  const std::size_t bytes =
      call_overhead_bytes + (keys_.size() * (sizeof(Key) + (rows * dim_ * sizeof(float))));
  if (Status status = session().reserve(bytes, deadline()); !status.ok()) return status;
  reserved_bytes_ = bytes;
  cut();
  return {};
} catch (const std::bad_alloc& error) {
  return failure_from(error);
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
  if (keys > max_batch_keys) {
    return failure(Code::invalid_argument, "{} keys are more than the {} that a call may have",
                   keys, max_batch_keys);
  }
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

void BatchCall::cut() {
  const wire::Roster& roster = session().roster();
  // A shard on this loop fills a repeated slot faster than the repeat can be found here.
  const bool verbatim = session().shares_loop_with_rows() && is_pull(operation_) && found_.empty();
  plan_ = verbatim ? plan_verbatim(keys_)
                   : plan_batch(keys_, table_->definition.routing, roster.partitions(),
                                roster.shards_size());
  const bool borrows = plan_.keeps_order() && !overlaps_askew(input_.values_, output_.values_);
  const View<const float> merged = takes_rows() && !borrows ? merged_input() : View<const float>();

  wire::Header header;
  header.set_stream(table_->id);
  Batch& batch = *header.mutable_batch();
  batch.set_operation(operation_);
  batch.set_routing_epoch(roster.routing_epoch());
  batch.set_report_found(!found_.empty());
  if (operation_ == Batch::UPDATE || operation_ == Batch::UPDATE_AND_PULL) {
    batch.set_learning_rate(table_->learning_rate);
    batch.set_step(++table_->updates);
  }

  const std::size_t row_bytes = operation_ == Batch::ERASE ? sizeof(Key) : dim_ * sizeof(float);
  const std::size_t chunk_rows =
      std::max<std::size_t>(*session().settings().chunk_bytes / row_bytes, 1);
  // Each shard's first chunk, then each one's second, so that all shards start at once.
  for (std::size_t skip = 0, added = 1; added != 0; skip += chunk_rows) {
    added = 0;
    for (std::size_t shard = 0; shard < plan_.shard_ends.size(); ++shard) {
      const std::size_t first = skip + (shard == 0 ? 0 : plan_.shard_ends[shard - 1]);
      if (first >= plan_.shard_ends[shard]) continue;
      add_chunk(header, shard, {first, std::min(chunk_rows, plan_.shard_ends[shard] - first), {}},
                merged);
      ++added;
    }
  }
}

// `merged` is empty if the input, if there is any, is sent from where it is.
void BatchCall::add_chunk(const wire::Header& header, std::size_t shard, Chunk chunk,
                          const View<const float>& merged) {
  const std::size_t offset = chunk.first * dim_;
  const std::size_t floats = chunk.count * dim_;
  Part part{shard, {header}, gives_rows() ? floats * sizeof(float) : 0};
  part.frame.parts[0] = plan_.keys.slice(chunk.first, chunk.count).as<const std::byte>();
  if (!merged.empty()) {
    part.frame.parts[1] = merged.slice(offset, floats).as<const std::byte>();
  } else if (takes_rows()) {
    part.frame.parts[1] = chunk.borrowed =
        borrow_input(std::as_bytes(input_.values_.subspan(offset, floats)));
  }
  if (gives_rows() && plan_.keeps_order()) {
    part.frame.loan =
        borrow_output(std::as_writable_bytes(output_.values_.subspan(offset, floats)));
  }
  chunks_.push_back(std::move(chunk));
  add_part(std::move(part));
}

View<const float> BatchCall::merged_input() const {
  const View<float> merged = allocate<float>(plan_.keys.size() * dim_);
  float* const out = merged.data();
  const float* const in = input_.values_.data();
  const std::span<const std::uint32_t> slots = plan_.slots.span();
  for (std::size_t place = 0; place < plan_.keys.size(); ++place) {
    std::copy_n(in + ((slots.empty() ? place : slots[place]) * dim_), dim_, out + (place * dim_));
  }
  for (const auto [slot, place] : plan_.repeats) {
    const float* from = in + (slot * dim_);
    float* to = out + (place * dim_);
    if (operation_ == Batch::PUT) {
      std::copy_n(from, dim_, to);
    } else {
      std::transform(to, to + dim_, from, to, std::plus());
    }
  }
  return merged;
}

Status BatchCall::absorb(std::size_t part, Frame& reply) {
  if (output_.values_.empty()) return {};
  const Chunk& chunk = chunks_[part];
  const std::span<const float> rows = reply.parts[0].as<const float>().span();
  const std::span<const std::uint8_t> found = reply.parts[1].as<const std::uint8_t>().span();
  if (rows.size() != chunk.count * dim_ || found.size() != (found_.empty() ? 0 : chunk.count)) {
    return {Code::protocol_error, "a shard's reply has the wrong size"};
  }

  float* const out = output_.values_.data();
  if (plan_.keeps_order()) {
    float* const landing = out + (chunk.first * dim_);
    if (rows.data() != landing) std::ranges::copy(rows, landing);
    if (!found.empty()) std::ranges::copy(found, &found_[chunk.first]);
    return {};
  }
  const std::uint32_t* slots = plan_.slots.data() + chunk.first;
  for (std::size_t i = 0; i < chunk.count; ++i) {
    std::copy_n(&rows[i * dim_], dim_, out + (slots[i] * dim_));
  }
  for (std::size_t i = 0; i < found.size(); ++i) found_[slots[i]] = found[i];
  return {};
}

void BatchCall::return_buffers() {
  for (Chunk& chunk : chunks_) chunk.borrowed.give_back();
  settle_slots(Code::cancelled);
}

void BatchCall::conclude(const Status& status) {
  for (Chunk& chunk : chunks_) chunk.borrowed.give_back();
  if (status.ok() && !output_.values_.empty()) {
    float* const out = output_.values_.data();
    const std::uint32_t* slots = plan_.slots.data();
    for (const auto [slot, place] : plan_.repeats) {
      std::copy_n(out + (slots[place] * dim_), dim_, out + (slot * dim_));
      if (!found_.empty()) found_[slot] = found_[slots[place]];
    }
  }
  plan_ = {};
  session().unreserve(reserved_bytes_);
  settle_slots(status.code());
}

void BatchCall::settle_slots(Code code) {
  input_ = {};
  output_ = {};
  for (const auto& slots : {std::move(claimed_input_), std::move(claimed_output_)}) {
    if (slots) slots->settle(code);
  }
}

}  // namespace shardwire

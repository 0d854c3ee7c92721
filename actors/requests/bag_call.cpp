#include "actors/requests/bag_call.hpp"

#include <shardwire/resource.hpp>

#include "actors/requests/batch_call.hpp"
#include "actors/worker/session.hpp"
#include "storage/kernels/element_kernels.hpp"

namespace shardwire {

BagCall::BagCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
                 std::uint8_t call_priority, const Bags& bags, std::span<float> vectors,
                 const PullOptions& options)
    : BagCall(std::move(session), std::move(table), call_priority, bags, {},
              WireOptions{options.timeout, options.wire},
              options.create ? wire::Batch::PULL : wire::Batch::PEEK) {
  vectors_ = vectors;
  wants_found_ = !options.found.empty();
}

BagCall::BagCall(std::shared_ptr<Session> session, std::shared_ptr<OpenTable> table,
                 std::uint8_t call_priority, const Bags& bags, std::span<const float> gradients,
                 const WireOptions& options, wire::Batch::Operation operation)
    : JointCall(std::move(session), kind_of(operation), options.timeout),
      table_(std::move(table)),
      dim_(table_->definition.dim),
      operation_(operation),
      narrow_(session_of(*this).narrows(options.wire)),
      bags_(bags),
      gradients_(gradients) {
  label = {writes() ? "update_bags" : "pull_bags", table_->definition.name};
  priority = call_priority;
  is_synchronous = table_->is_synchronous();
}

std::string BagCall::subject() const {
  return fmt::format("{} {} table {:?}", label.call, writes() ? "of" : "from",
                     table_->definition.name);
}

Status BagCall::check() {
  const std::size_t bags = bags_.offsets.size();
  if (Status status = check_operation(*table_, operation_, std::max(bags_.keys.size(), bags));
      !status.ok())
    return status;
  if (Status status = check_bags(bags_); !status.ok()) return status;
  if (wants_found_) return {Code::invalid_argument, "`found` is not supported for bags"};
  const std::size_t floats = writes() ? gradients_.size() : vectors_.size();
  if (floats != bags * dim_)
    return failure(Code::invalid_argument, "{} bags of dim {} need {} floats, not {}", bags, dim_,
                   bags * dim_, floats);
  label.bytes = bags_.keys.size_bytes() + bags_.offsets.size_bytes() + bags_.weights.size_bytes() +
                (floats * sizeof(float));
  // Doubled, because this call holds a bag plan and may also hold a member call.
  scratch_bytes = 2 * overhead_for(bags_.keys.size(), label.bytes);
  if (is_synchronous || (writes() && bags_.keys.size() > max_chunk_keys))
    scratch_bytes += bags_.keys.size() * dim_ * sizeof(float);
  return {};
}

void BagCall::make_parts() {
  const Shards shards = session_of(*this).shards();
  // As in a plain pull, a local shard reads a row twice faster than we can deduplicate the keys.
  const bool verbatim =
      session_of(*this).is_one_local_shard(*shards) && !writes() && !is_synchronous && !narrow_;
  plan_.emplace(bags_, verbatim ? plan_verbatim(bags_.keys, shards)
                                : plan_batch(bags_.keys, table_->definition.routing, shards));
  shards_should_pool() ? pool_on_shards() : pool_locally();
}

bool BagCall::shards_should_pool() const {
  const std::size_t rows = plan_->batch.keys.size();
  if (is_synchronous || rows == 0 || plan_->count_vectors() >= rows) return false;
  return !writes() || fits_one_request_per_shard();
}

// Each row must take exactly one optimizer step, so a shard's part of an update cannot be split
// into chunks. It must fit in one frame, and must not keep the shard busy for too long.
bool BagCall::fits_one_request_per_shard() const {
  constexpr std::size_t max_spread_floats = std::size_t{1} << 28U;
  const std::size_t entries = plan_->unique_indices.size();
  const std::size_t vectors = std::max(plan_->batch.keys.size(), plan_->ends.size());
  const auto& ends = plan_->batch.shard_ends;
  const auto is_too_large = [](std::size_t end, std::size_t next) {
    return next - end > max_chunk_keys;
  };
  return std::max(vectors * dim_, 3 * entries) * sizeof(float) <= max_part_bytes &&
         entries * dim_ <= max_spread_floats && ends.front() <= max_chunk_keys &&
         std::ranges::adjacent_find(ends, is_too_large) == ends.end();
}

void BagCall::spread_gradients() {
  fill_interruptibly(rows_.span(), 0.0F);
  for (BagSlice slice; plan_->advance(slice, items_between_checks(dim_ * sizeof(float)));) {
    spread_to_rows(slice.bagging, dim_, &gradients_[slice.first_bag * dim_], rows_.data());
    if (slice.next_bag < plan_->ends.size()) throw_if_interrupted();
  }
}

void BagCall::pool_locally() {
  plan_->fold_scales();
  rows_ = allocate<float>(plan_->batch.keys.size() * dim_);
  BatchArguments arguments{.operation = operation_,
                           .keys = plan_->batch.keys.span(),
                           .narrow = narrow_,
                           .plan = &plan_->batch};
  if (writes()) {
    spread_gradients();
    arguments.input = rows_.span();
  } else {
    arguments.output = rows_.span();
  }
  const auto member = make_recycled<BatchCall>(session_of(*this).shared_from_this(), table_,
                                               priority, std::move(arguments));
  member->label = {};
  add(member);
  JointCall::make_parts();
}

void BagCall::pool_on_shards() {
  const std::size_t chunk_rows =
      std::max<std::size_t>(*session_of(*this).settings().chunk_bytes / (dim_ * sizeof(float)), 1);
  // The shard gathers a chunk's rows before it pools them, so they should fit in its cache.
  const std::size_t most_keys =
      std::min(4 * chunk_rows, max_part_bytes / 8 / (dim_ * sizeof(float)));
  chunks_ =
      writes() ? split_bags(*plan_, SIZE_MAX, SIZE_MAX) : split_bags(*plan_, most_keys, chunk_rows);
  const wire::Batch batch = make_batch(*table_, operation_, narrow_, plan_->batch);
  const std::size_t chunk_bytes = label.bytes / chunks_.size();
  for_each_interruptibly(chunks_.size(), chunk_bytes, [&](std::size_t i) {
    const BagChunk& chunk = chunks_[i];
    Outgoing& request = add_part(chunk.shard);
    request.frame.header.set_stream(table_->id);
    *request.frame.header.mutable_batch() = batch;
    chunk.write(request.frame, !writes());
    request.bytes = request.frame.payload_bytes() + (chunk.bags.size() * dim_ * sizeof(float));
    if (writes()) request.frame.parts[1] = gradients_of(chunk);
    if (writes() && narrow_) request.finish = narrowing_of(request.frame);
  });
  fill_interruptibly(vectors_, 0.0F);
}

Bytes BagCall::gradients_of(const BagChunk& chunk) const {
  const View<float> gathered = allocate<float>(chunk.bags.size() * dim_);
  float* next = gathered.data();
  for (const std::size_t bag : chunk.bags) {
    next = std::ranges::transform(
               gradients_.subspan(bag * dim_, dim_), next,
               [scale = plan_->scale_of(bag)](float gradient) { return scale * gradient; })
               .out;
  }
  return gathered.as<const std::byte>();
}

Status BagCall::absorb(std::size_t part, Frame& reply) {
  if (chunks_.empty()) return JointCall::absorb(part, reply);
  if (writes()) return {};
  const std::vector<std::uint32_t>& bags = chunks_[part].bags;
  const std::size_t floats = bags.size() * dim_;
  if (reply.parts[0].size() != floats * (narrow_ ? sizeof(BFloat16) : sizeof(float)))
    return {Code::protocol_error, "a shard's reply has the wrong size"};
  const View<float> widened = allocate<float>(narrow_ ? floats : 0);
  if (narrow_) widen(Type::bfloat16, reply.parts[0].data(), widened.data(), floats);
  const float* sum = narrow_ ? widened.data() : reply.parts[0].span_of<const float>().data();
  for (const std::size_t bag : bags) {
    float* vector = &vectors_[bag * dim_];
    std::transform(sum, sum + dim_, vector, vector,
                   [scale = plan_->scale_of(bag)](float more, float so_far) {
                     return so_far + (scale * more);
                   });
    sum += dim_;
  }
  return {};
}

bool BagCall::finish_slice() {
  if (!JointCall::finish_slice()) return false;
  if (writes() || !chunks_.empty() || !plan_->advance(pooled_, rows_per_slice(dim_))) return true;
  float* const vectors = &vectors_[pooled_.first_bag * dim_];
  const std::vector<float> so_far(vectors, vectors + (pooled_.continues_bag ? dim_ : 0));
  pool_rows(pooled_.bagging, dim_, rows_.data(), vectors);
  std::ranges::transform(so_far, std::span(vectors, so_far.size()), vectors, std::plus());
  return pooled_.next_bag == plan_->ends.size();
}

void BagCall::conclude(const Status& status) {
  JointCall::conclude(status);
  plan_.reset();
  rows_ = {};
  chunks_ = {};
}

}  // namespace shardwire

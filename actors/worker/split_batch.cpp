// The `SplitRequest` for a batch. Bags are sent on as plain rows, and pooled here.
#include <shardwire/resource.hpp>

#include <numeric>

#include "actors/protocol/table_requests.hpp"
#include "actors/worker/split_request.hpp"
#include "storage/kernels/element_kernels.hpp"

namespace shardwire {
namespace {

class SplitBatch final : public SplitRequest {
 public:
  SplitBatch(Frame request, const TableDefinition& table, std::uint32_t partitions)
      : request_(std::move(request)),
        partitioner_(table.routing, partitions),
        dim_(table.dim),
        batch_(request_.header.batch()),
        keys_(request_.parts[0].as<const Key>()),
        values_(request_.parts[1]) {
    if (batch_.has_bags()) unbag();
    row_bytes_ = width_of(batch_, table) * (batch_.narrow() ? sizeof(BFloat16) : sizeof(float));
    if (returns_rows(batch_.operation())) rows_ = allocate_bytes(keys_.size() * row_bytes_);
    if (batch_.report_found()) found_ = allocate_bytes(keys_.size());
    std::ranges::fill(found_.span(), not_reported);
  }

  Items all_items() const override {
    Items items(keys_.size());
    std::iota(items.begin(), items.end(), 0);
    return items;
  }

  std::map<std::uint32_t, Items> by_owner(const Items& items, const ShardMap& map) const override {
    std::map<std::uint32_t, Items> owners;
    for (const std::uint32_t i : items)
      owners[map.shard_of(partitioner_, keys_.data()[i])].push_back(i);
    return owners;
  }

  Outgoing piece(const Items& items, std::uint64_t epoch, bool was_executed) const override {
    Outgoing request;
    request.frame.header.set_stream(request_.header.stream());
    request.frame.header.set_priority(request_.header.priority());
    wire::Batch& batch = *request.frame.header.mutable_batch() = batch_;
    batch.set_routing_epoch(epoch);
    batch.set_is_rerouted(true);
    const View<Key> keys = allocate<Key>(items.size());
    std::ranges::transform(items, keys.data(), [this](std::uint32_t i) { return keys_.data()[i]; });
    request.frame.parts[0] = keys.as<const std::byte>();
    if (was_executed && batch.operation() != wire::Batch::PEEK) {
      batch.set_operation(wire::Batch::PULL);
      batch.set_rereads(true);
    } else if (!values_.empty()) {
      request.frame.parts[1] = values_of(items);
    }
    request.bytes = request.frame.payload_bytes() + (rows_.empty() ? 0 : items.size() * row_bytes_);
    return request;
  }

  Status absorb(const Items& items, const Frame& reply) override {
    if (reply.header.has_not_finite() || reply.header.has_clamped()) reply_header_ = reply.header;
    if (rows_.empty()) return {};
    if (reply.parts[0].size() != items.size() * row_bytes_)
      return {Code::protocol_error, "a shard's reply has the wrong size"};
    for (std::size_t i = 0; i < items.size(); ++i)
      std::copy_n(reply.parts[0].data() + (i * row_bytes_), row_bytes_,
                  rows_.data() + (items[i] * row_bytes_));
    absorb_refusal(items, reply);
    return {};
  }

  void absorb_refusal(const Items& items, const Frame& refusal) override {
    if (found_.empty() || refusal.parts[1].size() != items.size()) return;
    // What the first attempt found counts, if its shard still knows. Otherwise the reread tells.
    for (std::size_t i = 0; i < items.size(); ++i) {
      std::byte& flag = found_.data()[items[i]];
      if (flag == not_reported) flag = refusal.parts[1].data()[i];
    }
  }

  Frame merged_reply() override {
    if (!bags_ || rows_.empty()) return {reply_header_, {rows_, found_}};
    const View<float> vectors = allocate<float>(bags_->ends.size() * dim_);
    pool_rows(*bags_, dim_, rows_.span_of<const float>().data(), vectors.data());
    if (!request_.header.batch().narrow()) return {reply_header_, {vectors.as<const std::byte>()}};
    const MutableBytes halves = allocate_bytes(vectors.size() * sizeof(BFloat16));
    narrow(Type::bfloat16, vectors.data(), halves.data(), vectors.size());
    return {reply_header_, {halves}};
  }

 private:
  static constexpr std::byte not_reported{0xFF};

  void unbag() {
    bags_ = read_bags(batch_.bags(), request_.parts[2], keys_.size());
    if (!bags_) throw std::logic_error("a worker made malformed bags");
    if (!values_.empty()) {
      const View<float> widened = allocate<float>(batch_.narrow() ? values_.size() / 2 : 0);
      if (batch_.narrow()) widen(Type::bfloat16, values_.data(), widened.data(), widened.size());
      const View<float> rows = allocate<float>(keys_.size() * dim_);
      std::ranges::fill(rows.span(), 0.0F);
      spread_to_rows(*bags_, dim_,
                     batch_.narrow() ? widened.data() : values_.span_of<const float>().data(),
                     rows.data());
      values_ = rows.as<const std::byte>();
    }
    batch_.clear_bags();
    batch_.set_narrow(false);
  }

  // Values that outnumber the keys are a window of the caller's slots. See batch_rows.hpp.
  Bytes values_of(const Items& items) const {
    const bool is_window = values_.size() != keys_.size() * row_bytes_;
    const auto slots = request_.parts[2].span_of<const std::uint32_t>();
    const MutableBytes values = allocate_bytes(items.size() * row_bytes_);
    for (std::size_t i = 0; i < items.size(); ++i) {
      const std::size_t row = is_window ? slots[items[i]] - slots.front() : items[i];
      std::copy_n(values_.data() + (row * row_bytes_), row_bytes_,
                  values.data() + (i * row_bytes_));
    }
    return values;
  }

  Frame request_;
  Partitioner partitioner_;
  std::size_t dim_;
  wire::Batch batch_;  // Of the pieces.
  View<const Key> keys_;
  Bytes values_;
  std::optional<Bagging> bags_;
  std::size_t row_bytes_ = 0;
  MutableBytes rows_;
  MutableBytes found_;
  wire::Header reply_header_;
};

}  // namespace

std::unique_ptr<SplitRequest> split_batch(Frame request, const TableDefinition& table,
                                          std::uint32_t partitions) {
  return std::make_unique<SplitBatch>(std::move(request), table, partitions);
}

}  // namespace shardwire

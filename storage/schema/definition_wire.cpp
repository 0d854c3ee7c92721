#include <shardwire/table.pb.h>

#include <optional>

#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"
#include "storage/schema/overloaded.hpp"

namespace shardwire {
namespace {

using Message = wire::TableDefinition;

void write_adagrad(const auto& adagrad, Message::Adagrad& out) {
  out.set_lr(adagrad.lr);
  out.set_eps(adagrad.eps);
  out.set_initial_accumulator(adagrad.initial_accumulator);
  out.set_weight_decay(adagrad.weight_decay);
}

void write_adam(const auto& adam, Message::Adam& out) {
  out.set_lr(adam.lr);
  out.set_beta1(adam.beta1);
  out.set_beta2(adam.beta2);
  out.set_eps(adam.eps);
  out.set_weight_decay(adam.weight_decay);
}

void write(const Optimizer& optimizer, Message& out) {
  match(
      optimizer,
      [&](const Sgd& sgd) {
        out.mutable_sgd()->set_lr(sgd.lr);
        out.mutable_sgd()->set_momentum(sgd.momentum);
        out.mutable_sgd()->set_weight_decay(sgd.weight_decay);
      },
      [&](const Adagrad& adagrad) { write_adagrad(adagrad, *out.mutable_adagrad()); },
      [&](const RowWiseAdagrad& adagrad) {
        write_adagrad(adagrad, *out.mutable_row_wise_adagrad());
      },
      [&](const Adam& adam) { write_adam(adam, *out.mutable_adam()); },
      [&](const AdamW& adam) { write_adam(adam, *out.mutable_adam_w()); },
      [&](const RowWiseAdam& adam) { write_adam(adam, *out.mutable_row_wise_adam()); },
      [&](const Ftrl& ftrl) {
        out.mutable_ftrl()->set_lr(ftrl.lr);
        out.mutable_ftrl()->set_beta(ftrl.beta);
        out.mutable_ftrl()->set_l1(ftrl.l1);
        out.mutable_ftrl()->set_l2(ftrl.l2);
        out.mutable_ftrl()->set_weight_decay(ftrl.weight_decay);
      },
      [&](const CustomOptimizer& custom) {
        out.mutable_custom()->set_name(custom.name);
        out.mutable_custom()->set_lr(custom.lr);
        out.mutable_custom()->set_weight_decay(custom.weight_decay);
        out.mutable_custom()->set_state_width(custom.state_width);
        out.mutable_custom()->mutable_parameters()->Add(custom.parameters.begin(),
                                                        custom.parameters.end());
      });
}

void write(const Initializer& init, Message& out) {
  match(
      init, [&](const Zeros&) { out.mutable_zeros(); },
      [&](const Constant& constant) { out.set_constant(constant.value); },
      [&](const Uniform& uniform) {
        out.mutable_uniform()->set_low(uniform.low);
        out.mutable_uniform()->set_high(uniform.high);
      },
      [&](const Normal& normal) {
        out.mutable_normal()->set_mean(normal.mean);
        out.mutable_normal()->set_std(normal.std);
      });
}

void write(const Routing& routing, Message& out) {
  match(
      routing, [&](const ByHash&) { out.mutable_by_hash(); },
      [&](const ByModulo&) { out.mutable_by_modulo(); },
      [&](const ByRange& range) {
        out.mutable_by_range()->set_first(range.first);
        out.mutable_by_range()->set_last(range.last);
      });
}

void write(const Eviction& evict, Message& out) {
  Message::Eviction& policy = *match(
      evict, [&](const LeastRecent&) { return out.mutable_least_recent(); },
      [&](const LeastFrequent&) { return out.mutable_least_frequent(); },
      [&](const Idle& idle) {
        out.mutable_idle()->set_steps(idle.steps);
        out.mutable_idle()->set_seconds(idle.seconds);
        return out.mutable_idle();
      });
  match(evict, [&](const auto& any) {
    policy.set_max_rows(any.max_rows);
    policy.set_max_bytes(any.max_bytes);
  });
}

template <class AnyAdam>
AnyAdam read_adam(const Message::Adam& in) {
  return {in.lr(), in.beta1(), in.beta2(), in.eps(), in.weight_decay()};
}

template <class AnyAdagrad>
AnyAdagrad read_adagrad(const Message::Adagrad& in) {
  return {in.lr(), in.eps(), in.initial_accumulator(), in.weight_decay()};
}

std::optional<Optimizer> read_optimizer(const Message& in) {
  if (in.has_sgd()) return Sgd{in.sgd().lr(), in.sgd().momentum(), in.sgd().weight_decay()};
  if (in.has_adagrad()) return read_adagrad<Adagrad>(in.adagrad());
  if (in.has_row_wise_adagrad()) return read_adagrad<RowWiseAdagrad>(in.row_wise_adagrad());
  if (const Message::Custom& custom = in.custom(); in.has_custom())
    return CustomOptimizer{custom.name(),
                           custom.lr(),
                           custom.state_width(),
                           {custom.parameters().begin(), custom.parameters().end()},
                           custom.weight_decay()};
  if (in.has_adam()) return read_adam<Adam>(in.adam());
  if (in.has_adam_w()) return read_adam<AdamW>(in.adam_w());
  if (in.has_row_wise_adam()) return read_adam<RowWiseAdam>(in.row_wise_adam());
  if (const Message::Ftrl& ftrl = in.ftrl(); in.has_ftrl())
    return Ftrl{ftrl.lr(), ftrl.beta(), ftrl.l1(), ftrl.l2(), ftrl.weight_decay()};
  return std::nullopt;
}

std::optional<Eviction> read_eviction(const Message& in) {
  if (in.has_least_recent())
    return LeastRecent{in.least_recent().max_rows(), in.least_recent().max_bytes()};
  if (in.has_least_frequent())
    return LeastFrequent{in.least_frequent().max_rows(), in.least_frequent().max_bytes()};
  if (const Message::Eviction& idle = in.idle(); in.has_idle())
    return Idle{idle.steps(), idle.seconds(), idle.max_rows(), idle.max_bytes()};
  return std::nullopt;
}

std::optional<Initializer> read_init(const Message& in) {
  if (in.has_zeros()) return Zeros{};
  if (in.has_constant()) return Constant{in.constant()};
  if (in.has_uniform()) return Uniform{in.uniform().low(), in.uniform().high()};
  if (in.has_normal()) return Normal{in.normal().mean(), in.normal().std()};
  return std::nullopt;
}

std::optional<Routing> read_routing(const Message& in) {
  if (in.has_by_hash()) return ByHash{};
  if (in.has_by_modulo()) return ByModulo{};
  if (in.has_by_range()) return ByRange{in.by_range().first(), in.by_range().last()};
  return std::nullopt;
}

}  // namespace

wire::TableDefinition to_wire(const TableDefinition& definition) {
  Message message;
  message.set_name(definition.name);
  message.set_dim(definition.dim);
  message.set_row_type(static_cast<Message::RowType>(definition.dtype));
  message.set_state_type(static_cast<Message::RowType>(definition.state_dtype));
  message.set_seed(definition.seed);
  message.set_max_rows_per_shard(definition.max_rows_per_shard);
  message.set_in_files(definition.storage == Storage::files);
  message.set_synchronous(definition.consistency == Consistency::synchronous);
  write(definition.optimizer, message);
  write(definition.init, message);
  write(definition.routing, message);
  if (definition.admit) {
    message.mutable_min_count()->set_count(definition.admit->count);
    message.mutable_min_count()->set_sketch_bytes(definition.admit->sketch_bytes);
  }
  if (definition.evict) write(*definition.evict, message);
  return message;
}

Result<TableDefinition> from_wire(const wire::TableDefinition& message) {
  const auto optimizer = read_optimizer(message);
  const auto init = read_init(message);
  const auto routing = read_routing(message);
  if (!optimizer || !init || !routing || !Message::RowType_IsValid(message.row_type()) ||
      !Message::RowType_IsValid(message.state_type())) {
    return failure(Code::protocol_error, "table {:?} is of a kind that this version does not know",
                   message.name());
  }
  TableDefinition definition{
      .name = message.name(),
      .dim = message.dim(),
      .optimizer = *optimizer,
      .init = *init,
      .seed = message.seed(),
      .routing = *routing,
      .max_rows_per_shard = message.max_rows_per_shard(),
      .storage = message.in_files() ? Storage::files : Storage::memory,
      .consistency = message.synchronous() ? Consistency::synchronous : Consistency::asynchronous,
      .dtype = static_cast<Dtype>(message.row_type()),
      .state_dtype = static_cast<Dtype>(message.state_type()),
      .evict = read_eviction(message)};
  if (message.has_min_count())
    definition.admit = MinCount{message.min_count().count(), message.min_count().sketch_bytes()};
  if (Status status = validate(definition); !status.ok()) return status;
  return definition;
}

bool fits_format_1(const wire::TableDefinition& message) {
  return message.row_type() == Message::FLOAT32 && message.state_type() == Message::FLOAT32 &&
         !message.has_min_count() && message.evict_case() == Message::EVICT_NOT_SET &&
         message.optimizer_case() <= Message::kCustom && message.adagrad().weight_decay() == 0 &&
         message.row_wise_adagrad().weight_decay() == 0 && message.adam().weight_decay() == 0 &&
         message.custom().weight_decay() == 0;
}

wire::RowCounts to_wire(const RowCounts& counts) {
  wire::RowCounts message;
  message.set_lookups(counts.lookups);
  message.set_hits(counts.hits);
  message.set_admissions(counts.admissions);
  message.set_refusals(counts.refusals);
  message.set_evictions(counts.evictions);
  return message;
}

RowCounts from_wire(const wire::RowCounts& message) {
  return {message.lookups(), message.hits(), message.admissions(), message.refusals(),
          message.evictions()};
}

}  // namespace shardwire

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
      [&](const Adam& adam) {
        out.mutable_adam()->set_lr(adam.lr);
        out.mutable_adam()->set_beta1(adam.beta1);
        out.mutable_adam()->set_beta2(adam.beta2);
        out.mutable_adam()->set_eps(adam.eps);
      },
      [&](const CustomOptimizer& custom) {
        out.mutable_custom()->set_name(custom.name);
        out.mutable_custom()->set_lr(custom.lr);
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

template <class AnyAdagrad>
AnyAdagrad read_adagrad(const Message::Adagrad& in) {
  return {in.lr(), in.eps(), in.initial_accumulator()};
}

std::optional<Optimizer> read_optimizer(const Message& in) {
  if (in.has_sgd()) return Sgd{in.sgd().lr(), in.sgd().momentum(), in.sgd().weight_decay()};
  if (in.has_adagrad()) return read_adagrad<Adagrad>(in.adagrad());
  if (in.has_row_wise_adagrad()) return read_adagrad<RowWiseAdagrad>(in.row_wise_adagrad());
  if (const Message::Custom& custom = in.custom(); in.has_custom())
    return CustomOptimizer{custom.name(),
                           custom.lr(),
                           custom.state_width(),
                           {custom.parameters().begin(), custom.parameters().end()}};
  if (!in.has_adam()) return std::nullopt;
  return Adam{in.adam().lr(), in.adam().beta1(), in.adam().beta2(), in.adam().eps()};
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
  message.set_row_type(Message::FLOAT32);
  message.set_seed(definition.seed);
  message.set_max_rows_per_shard(definition.max_rows_per_shard);
  message.set_in_files(definition.storage == Storage::files);
  message.set_synchronous(definition.consistency == Consistency::synchronous);
  write(definition.optimizer, message);
  write(definition.init, message);
  write(definition.routing, message);
  return message;
}

Result<TableDefinition> from_wire(const wire::TableDefinition& message) {
  const auto optimizer = read_optimizer(message);
  const auto init = read_init(message);
  const auto routing = read_routing(message);
  if (!optimizer || !init || !routing || message.row_type() != Message::FLOAT32) {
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
      .consistency = message.synchronous() ? Consistency::synchronous : Consistency::asynchronous};
  if (Status status = validate(definition); !status.ok()) return status;
  return definition;
}

}  // namespace shardwire

#include "storage/schema/definition.hpp"

#include <fmt/format.h>

#include <cmath>
#include <initializer_list>

#include "proto/failure.hpp"
#include "storage/schema/overloaded.hpp"
#include "storage/schema/row_layout.hpp"

namespace shardwire {
namespace {

// The most that the index and the eviction policy take for a row.
constexpr std::size_t row_overhead_bytes = 56;

Status require(bool holds, std::string_view field, float value, std::string_view rule) {
  if (holds && std::isfinite(value)) return {};
  return failure(Code::invalid_argument, "{} is {}, but must be {}", field, value, rule);
}

Status finite(std::string_view field, float value) { return require(true, field, value, "finite"); }

Status not_negative(std::string_view field, float value) {
  return require(value >= 0, field, value, "finite and at least 0");
}

Status positive(std::string_view field, float value) {
  return require(value > 0, field, value, "finite and above 0");
}

Status fraction(std::string_view field, float value) {
  return require(value >= 0 && value < 1, field, value, "at least 0 and below 1");
}

Status first_failure(std::initializer_list<Status> checks) {
  for (const Status& check : checks) {
    if (!check.ok()) return check;
  }
  return {};
}

Status validate_custom(const CustomOptimizer& custom) {
  constexpr std::size_t max_state_width = 4 * max_dim;
  constexpr std::size_t max_parameters = 64;
  if (custom.state_width > max_state_width)
    return failure(Code::invalid_argument, "state_width is {}, but may be at most {}",
                   custom.state_width, max_state_width);
  if (custom.parameters.size() > max_parameters)
    return failure(Code::invalid_argument, "an optimizer may have {} parameters, not {}",
                   max_parameters, custom.parameters.size());
  for (const float parameter : custom.parameters) {
    if (Status status = finite("a parameter", parameter); !status.ok()) return status;
  }
  return validate_name("custom optimizer", custom.name);
}

Status validate_adam(const auto& adam) {
  return first_failure(
      {fraction("beta1", adam.beta1), fraction("beta2", adam.beta2), positive("eps", adam.eps)});
}

Status validate_adagrad(const auto& adagrad) {
  return first_failure({positive("eps", adagrad.eps),
                        not_negative("initial_accumulator", adagrad.initial_accumulator)});
}

Status validate(const Optimizer& optimizer) {
  const Status own_fields = match(
      optimizer, [](const Sgd& sgd) { return fraction("momentum", sgd.momentum); },
      [](const Adagrad& adagrad) { return validate_adagrad(adagrad); },
      [](const RowWiseAdagrad& adagrad) { return validate_adagrad(adagrad); },
      [](const CustomOptimizer& custom) { return validate_custom(custom); },
      [](const Ftrl& ftrl) {
        return first_failure({positive("beta", ftrl.beta), not_negative("l1", ftrl.l1),
                              not_negative("l2", ftrl.l2)});
      },
      [](const auto& any_adam) { return validate_adam(any_adam); });
  const float decay = match(optimizer, [](const auto& any) { return any.weight_decay; });
  return first_failure({own_fields, not_negative("weight_decay", decay)});
}

Status validate(const Initializer& init) {
  return match(
      init, [](const Zeros&) { return Status(); },
      [](const Constant& constant) { return finite("value", constant.value); },
      [](const Uniform& uniform) {
        return first_failure({finite("low", uniform.low), finite("high", uniform.high),
                              not_negative("high - low", uniform.high - uniform.low)});
      },
      [](const Normal& normal) {
        return first_failure({finite("mean", normal.mean), not_negative("std", normal.std)});
      });
}

Status validate_dtypes(const TableDefinition& definition) {
  if (definition.dtype > Dtype::fp16) return {Code::invalid_argument, "dtype is not a Dtype"};
  if (definition.state_dtype <= Dtype::bf16) return {};
  return {Code::invalid_argument,
          "state_dtype must be float32 or bf16, since squared gradients are too small for fp16"};
}

Status in_range(std::string_view field, auto value, decltype(value) least, decltype(value) most) {
  if (value >= least && value <= most) return {};
  return failure(Code::invalid_argument, "{} is {}, but must be {} to {}", field, value, least,
                 most);
}

Status validate(const MinCount& admit) {
  return first_failure({in_range("MinCount's count", admit.count, 1, max_admission_count),
                        in_range("sketch_bytes", admit.sketch_bytes, 1, std::uint64_t{1} << 36U)});
}

Status validate_eviction(const TableDefinition& definition) {
  constexpr double year_seconds = 365.0 * 24 * 60 * 60;
  const std::optional<std::uint64_t> limit = row_limit_of(definition);
  if (limit == 0) return {Code::invalid_argument, "max_bytes is too small for one row"};
  if (limit && definition.max_rows_per_shard != 0)
    return {
        Code::invalid_argument,
        "max_rows_per_shard would refuse the rows that evict makes room for; set only one limit"};
  const auto* idle = std::get_if<Idle>(&*definition.evict);
  if (idle == nullptr)
    return limit ? Status() : Status(Code::invalid_argument, "evict needs max_rows or max_bytes");
  if (idle->steps == 0 && idle->seconds == 0)
    return {Code::invalid_argument, "Idle needs steps or seconds"};
  return first_failure({in_range("Idle's steps", idle->steps, 0, max_idle_steps),
                        in_range("Idle's seconds", idle->seconds, 0, year_seconds)});
}

}  // namespace

Status validate_name(std::string_view kind, std::string_view name) {
  if (!name.empty() && name.size() <= max_name_bytes) return {};
  return failure(Code::invalid_argument, "a {}'s name must have 1 to {} bytes, not {}", kind,
                 max_name_bytes, name.size());
}

std::string list_names(const std::vector<std::string>& names) {
  const auto shown = std::span(names).first(std::min<std::size_t>(names.size(), 16));
  std::string text = fmt::format("{:?}", fmt::join(shown, ", "));
  if (shown.size() < names.size()) text += fmt::format(" and {} more", names.size() - shown.size());
  return text.empty() ? "none" : text;
}

Status validate_dim(std::size_t dim) {
  if (dim >= 1 && dim <= max_dim) return {};
  return failure(Code::invalid_argument, "dim is {}, but must be 1 to {}", dim, max_dim);
}

Status validate_routing(const Routing& routing) {
  const auto* range = std::get_if<ByRange>(&routing);
  if (range == nullptr || range->first <= range->last) return {};
  return failure(Code::invalid_argument, "the key range from {} to {} is empty", range->first,
                 range->last);
}

Status validate_learning_rate(float rate) { return not_negative("the learning rate", rate); }

Status validate(const TableDefinition& definition) {
  if (Status name = validate_name("table", definition.name); !name.ok()) return name;
  return within(fmt::format("table {:?}", definition.name),
                first_failure({validate_dim(definition.dim),
                               validate_learning_rate(learning_rate_of(definition.optimizer)),
                               validate(definition.optimizer), validate(definition.init),
                               validate_routing(definition.routing), validate_dtypes(definition),
                               definition.admit ? validate(*definition.admit) : Status(),
                               definition.evict ? validate_eviction(definition) : Status()}));
}

float learning_rate_of(const Optimizer& optimizer) {
  return match(optimizer, [](const auto& any) { return any.lr; });
}

bool is_any_adam(const Optimizer& optimizer) {
  return match(optimizer, [](const auto& any) { return requires { any.beta1; }; });
}

bool counts_steps(const TableDefinition& definition) {
  return is_any_adam(definition.optimizer) ||
         std::holds_alternative<CustomOptimizer>(definition.optimizer) ||
         definition.dtype != Dtype::float32 || definition.state_dtype != Dtype::float32;
}

std::size_t optimizer_state_width(const TableDefinition& definition) {
  const std::size_t dim = definition.dim;
  return match(
      definition.optimizer, [=](const Sgd& sgd) { return sgd.momentum != 0 ? dim : 0; },
      [=](const Adagrad&) { return dim; }, [](const RowWiseAdagrad&) { return std::size_t{1}; },
      [=](const Adam&) { return 2 * dim; }, [=](const AdamW&) { return 2 * dim; },
      [=](const RowWiseAdam&) { return dim + 1; }, [=](const Ftrl&) { return 2 * dim; },
      [](const CustomOptimizer& custom) { return custom.state_width; });
}

float initial_state(const Optimizer& optimizer) {
  return match(
      optimizer, [](const Adagrad& adagrad) { return adagrad.initial_accumulator; },
      [](const RowWiseAdagrad& adagrad) { return adagrad.initial_accumulator; },
      [](const auto&) { return 0.0F; });
}

std::optional<std::uint64_t> row_limit_of(const TableDefinition& definition) {
  if (!definition.evict) return std::nullopt;
  const auto [rows, bytes] = match(
      *definition.evict, [](const auto& any) { return std::pair(any.max_rows, any.max_bytes); });
  if (bytes == 0) return rows == 0 ? std::nullopt : std::optional(rows);
  const std::uint64_t fitting = bytes / (layout_of(definition).bytes() + row_overhead_bytes);
  return rows == 0 ? fitting : std::min(rows, fitting);
}

Status validate_shares(const TableDefinition& definition, std::size_t shards,
                       std::size_t partitions) {
  if (definition.admit && definition.admit->sketch_bytes < partitions * sketch_bucket_bytes)
    return failure(Code::invalid_argument, "sketch_bytes is {}, but {} partitions need at least {}",
                   definition.admit->sketch_bytes, partitions, partitions * sketch_bucket_bytes);
  const std::optional<std::uint64_t> limit = row_limit_of(definition);
  if (!limit || *limit >= shards) return {};
  return failure(Code::invalid_argument,
                 "table {:?} is limited to {} rows, but each of the {} shards needs at least one",
                 definition.name, *limit, shards);
}

}  // namespace shardwire

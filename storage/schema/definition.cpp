#include "storage/schema/definition.hpp"

#include <fmt/format.h>

#include <cmath>
#include <initializer_list>

#include "proto/failure.hpp"
#include "storage/schema/overloaded.hpp"

namespace shardwire {
namespace {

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

Status validate(const Optimizer& optimizer) {
  return match(
      optimizer,
      [](const Sgd& sgd) {
        return first_failure(
            {fraction("momentum", sgd.momentum), not_negative("weight_decay", sgd.weight_decay)});
      },
      [](const Adam& adam) {
        return first_failure({fraction("beta1", adam.beta1), fraction("beta2", adam.beta2),
                              positive("eps", adam.eps)});
      },
      [](const CustomOptimizer& custom) { return validate_custom(custom); },
      [](const auto& adagrad) {
        return first_failure({positive("eps", adagrad.eps),
                              not_negative("initial_accumulator", adagrad.initial_accumulator)});
      });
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

std::string describe(const Optimizer& optimizer) {
  const auto adagrad = [](std::string_view name, const auto& options) {
    return fmt::format("{}(lr={}, eps={}, initial_accumulator={})", name, options.lr, options.eps,
                       options.initial_accumulator);
  };
  return match(
      optimizer,
      [](const Sgd& sgd) {
        return fmt::format("Sgd(lr={}, momentum={}, weight_decay={})", sgd.lr, sgd.momentum,
                           sgd.weight_decay);
      },
      [&](const Adagrad& options) { return adagrad("Adagrad", options); },
      [&](const RowWiseAdagrad& options) { return adagrad("RowWiseAdagrad", options); },
      [](const Adam& adam) {
        return fmt::format("Adam(lr={}, beta1={}, beta2={}, eps={})", adam.lr, adam.beta1,
                           adam.beta2, adam.eps);
      },
      [](const CustomOptimizer& custom) {
        return fmt::format("CustomOptimizer(name={:?}, lr={}, state_width={}, parameters=[{}])",
                           custom.name, custom.lr, custom.state_width,
                           fmt::join(custom.parameters, ", "));
      });
}

std::string describe(const Initializer& init) {
  return match(
      init, [](const Zeros&) { return std::string("Zeros"); },
      [](const Constant& constant) { return fmt::format("Constant({})", constant.value); },
      [](const Uniform& uniform) {
        return fmt::format("Uniform(low={}, high={})", uniform.low, uniform.high);
      },
      [](const Normal& normal) {
        return fmt::format("Normal(mean={}, std={})", normal.mean, normal.std);
      });
}

std::string describe(const Routing& routing) {
  return match(
      routing, [](const ByHash&) { return std::string("ByHash"); },
      [](const ByModulo&) { return std::string("ByModulo"); },
      [](const ByRange& range) { return fmt::format("ByRange({}, {})", range.first, range.last); });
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
                               validate_routing(definition.routing)}));
}

float learning_rate_of(const Optimizer& optimizer) {
  return match(optimizer, [](const auto& any) { return any.lr; });
}

bool counts_steps(const Optimizer& optimizer) {
  return std::holds_alternative<Adam>(optimizer) ||
         std::holds_alternative<CustomOptimizer>(optimizer);
}

std::string to_string(const TableDefinition& definition) {
  return fmt::format(
      "{{name={:?}, dim={}, optimizer={}, init={}, seed={}, routing={}, max_rows_per_shard={}, "
      "storage={}{}}}",
      definition.name, definition.dim, describe(definition.optimizer), describe(definition.init),
      definition.seed, describe(definition.routing), definition.max_rows_per_shard,
      definition.storage == Storage::files ? "files" : "memory",
      definition.consistency == Consistency::synchronous ? ", synchronous" : "");
}

}  // namespace shardwire

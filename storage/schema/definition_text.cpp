// A table's definition as a line of text.
#include <shardwire/table_definition.hpp>

#include <fmt/format.h>

#include <array>

#include "storage/schema/overloaded.hpp"

namespace shardwire {
namespace {

/// ", NAME=VALUE", or nothing for a value of 0.
std::string unless_zero(std::string_view name, auto value) {
  return value == 0 ? "" : fmt::format(", {}={}", name, value);
}

std::string describe(const Optimizer& optimizer) {
  const auto decay = [](const auto& any) { return unless_zero("weight_decay", any.weight_decay); };
  const auto adagrad = [&](std::string_view name, const auto& options) {
    return fmt::format("{}(lr={}, eps={}, initial_accumulator={}{})", name, options.lr, options.eps,
                       options.initial_accumulator, decay(options));
  };
  const auto adam = [&](std::string_view name, const auto& options) {
    return fmt::format("{}(lr={}, beta1={}, beta2={}, eps={}{})", name, options.lr, options.beta1,
                       options.beta2, options.eps, decay(options));
  };
  return match(
      optimizer,
      [](const Sgd& sgd) {
        return fmt::format("Sgd(lr={}, momentum={}, weight_decay={})", sgd.lr, sgd.momentum,
                           sgd.weight_decay);
      },
      [&](const Adagrad& options) { return adagrad("Adagrad", options); },
      [&](const RowWiseAdagrad& options) { return adagrad("RowWiseAdagrad", options); },
      [&](const Adam& options) { return adam("Adam", options); },
      [&](const AdamW& options) { return adam("AdamW", options); },
      [&](const RowWiseAdam& options) { return adam("RowWiseAdam", options); },
      [&](const Ftrl& ftrl) {
        return fmt::format("Ftrl(lr={}, beta={}, l1={}, l2={}{})", ftrl.lr, ftrl.beta, ftrl.l1,
                           ftrl.l2, decay(ftrl));
      },
      [&](const CustomOptimizer& custom) {
        return fmt::format("CustomOptimizer(name={:?}, lr={}, state_width={}, parameters=[{}]{})",
                           custom.name, custom.lr, custom.state_width,
                           fmt::join(custom.parameters, ", "), decay(custom));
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

std::string describe(const Eviction& evict) {
  constexpr std::array names{"LeastRecent", "LeastFrequent", "Idle"};
  std::string fields;
  if (const auto* idle = std::get_if<Idle>(&evict))
    fields = unless_zero("steps", idle->steps) + unless_zero("seconds", idle->seconds);
  fields += match(evict, [](const auto& any) {
    return unless_zero("max_rows", any.max_rows) + unless_zero("max_bytes", any.max_bytes);
  });
  return fmt::format("{}({})", names.at(evict.index()), fields.erase(0, 2));
}

std::string unless_float32(std::string_view name, Dtype dtype) {
  if (dtype == Dtype::float32) return "";
  return fmt::format(", {}={}", name, dtype == Dtype::bf16 ? "bf16" : "fp16");
}

}  // namespace

std::string to_string(const TableDefinition& definition) {
  std::string options = definition.consistency == Consistency::synchronous ? ", synchronous" : "";
  options += unless_float32("dtype", definition.dtype);
  options += unless_float32("state_dtype", definition.state_dtype);
  if (const auto& admit = definition.admit)
    options +=
        fmt::format(", admit=MinCount({}, sketch_bytes={})", admit->count, admit->sketch_bytes);
  if (definition.evict) options += ", evict=" + describe(*definition.evict);
  return fmt::format(
      "{{name={:?}, dim={}, optimizer={}, init={}, seed={}, routing={}, max_rows_per_shard={}, "
      "storage={}{}}}",
      definition.name, definition.dim, describe(definition.optimizer), describe(definition.init),
      definition.seed, describe(definition.routing), definition.max_rows_per_shard,
      definition.storage == Storage::files ? "files" : "memory", options);
}

}  // namespace shardwire

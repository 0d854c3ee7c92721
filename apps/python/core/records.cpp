#include "records.hpp"

#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <tuple>

namespace shardwire::python {
namespace {

/// A struct's name and member pointers, in the order of the matching dataclass's fields.
template <class T>
constexpr std::tuple<> record{};

#define SHARDWIRE_RECORD(T, ...)          \
  template <>                             \
  constexpr auto record<T> = std::tuple { \
    #T __VA_OPT__(, ) __VA_ARGS__         \
  }

SHARDWIRE_RECORD(Sgd, &Sgd::lr, &Sgd::momentum, &Sgd::weight_decay);
SHARDWIRE_RECORD(Adagrad, &Adagrad::lr, &Adagrad::eps, &Adagrad::initial_accumulator,
                 &Adagrad::weight_decay);
SHARDWIRE_RECORD(RowWiseAdagrad, &RowWiseAdagrad::lr, &RowWiseAdagrad::eps,
                 &RowWiseAdagrad::initial_accumulator, &RowWiseAdagrad::weight_decay);
SHARDWIRE_RECORD(Adam, &Adam::lr, &Adam::beta1, &Adam::beta2, &Adam::eps, &Adam::weight_decay);
SHARDWIRE_RECORD(AdamW, &AdamW::lr, &AdamW::beta1, &AdamW::beta2, &AdamW::eps,
                 &AdamW::weight_decay);
SHARDWIRE_RECORD(RowWiseAdam, &RowWiseAdam::lr, &RowWiseAdam::beta1, &RowWiseAdam::beta2,
                 &RowWiseAdam::eps, &RowWiseAdam::weight_decay);
SHARDWIRE_RECORD(Ftrl, &Ftrl::lr, &Ftrl::beta, &Ftrl::l1, &Ftrl::l2, &Ftrl::weight_decay);
SHARDWIRE_RECORD(CustomOptimizer, &CustomOptimizer::name, &CustomOptimizer::lr,
                 &CustomOptimizer::state_width, &CustomOptimizer::parameters,
                 &CustomOptimizer::weight_decay);
SHARDWIRE_RECORD(Zeros);
SHARDWIRE_RECORD(Constant, &Constant::value);
SHARDWIRE_RECORD(Uniform, &Uniform::low, &Uniform::high);
SHARDWIRE_RECORD(Normal, &Normal::mean, &Normal::std);
SHARDWIRE_RECORD(ByHash);
SHARDWIRE_RECORD(ByModulo);
SHARDWIRE_RECORD(ByRange, &ByRange::first, &ByRange::last);
SHARDWIRE_RECORD(MinCount, &MinCount::count, &MinCount::sketch_bytes);
SHARDWIRE_RECORD(LeastRecent, &LeastRecent::max_rows, &LeastRecent::max_bytes);
SHARDWIRE_RECORD(LeastFrequent, &LeastFrequent::max_rows, &LeastFrequent::max_bytes);
SHARDWIRE_RECORD(Idle, &Idle::steps, &Idle::seconds, &Idle::max_rows, &Idle::max_bytes);
SHARDWIRE_RECORD(TableDefinition, &TableDefinition::name, &TableDefinition::dim,
                 &TableDefinition::optimizer, &TableDefinition::init, &TableDefinition::seed,
                 &TableDefinition::routing, &TableDefinition::max_rows_per_shard,
                 &TableDefinition::storage, &TableDefinition::consistency, &TableDefinition::dtype,
                 &TableDefinition::state_dtype, &TableDefinition::admit, &TableDefinition::evict);
SHARDWIRE_RECORD(NodeId, &NodeId::role, &NodeId::rank, &NodeId::shard);
SHARDWIRE_RECORD(NodeJoined, &NodeJoined::node);
SHARDWIRE_RECORD(NodeLeft, &NodeLeft::node, &NodeLeft::cause);
SHARDWIRE_RECORD(NodeSuspected, &NodeSuspected::node, &NodeSuspected::cause);
SHARDWIRE_RECORD(BarrierEntered, &BarrierEntered::name, &BarrierEntered::node);
SHARDWIRE_RECORD(BarrierReleased, &BarrierReleased::name, &BarrierReleased::status);
SHARDWIRE_RECORD(CheckpointSaved, &CheckpointSaved::folder, &CheckpointSaved::generation);
SHARDWIRE_RECORD(ShardFailedOver, &ShardFailedOver::node, &ShardFailedOver::cause,
                 &ShardFailedOver::shard, &ShardFailedOver::new_server);
SHARDWIRE_RECORD(LinkUp, &LinkUp::peer);
SHARDWIRE_RECORD(LinkDown, &LinkDown::peer, &LinkDown::cause);
SHARDWIRE_RECORD(CallFinished, &CallFinished::id, &CallFinished::call, &CallFinished::target,
                 &CallFinished::latency, &CallFinished::bytes, &CallFinished::status);
SHARDWIRE_RECORD(CallStatistics, &CallStatistics::call, &CallStatistics::target,
                 &CallStatistics::count, &CallStatistics::failures, &CallStatistics::bytes,
                 &CallStatistics::time);
SHARDWIRE_RECORD(BrokerCounters, &BrokerCounters::frames, &BrokerCounters::copied_bytes,
                 &BrokerCounters::work_requests, &BrokerCounters::registrations);
SHARDWIRE_RECORD(Statistics, &Statistics::calls, &Statistics::brokers, &Statistics::retries,
                 &Statistics::dropped_events);

template <class T>
concept Record = std::tuple_size_v<decltype(record<T>)> != 0;

template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;

template <class Enum>
constexpr std::array<std::string_view, 0> names{};
template <>
constexpr auto names<Storage> = std::array{"memory", "files"};
template <>
constexpr auto names<Consistency> = std::array{"asynchronous", "synchronous"};
template <>
constexpr auto names<Dtype> = std::array{"float32", "bf16", "fp16"};
template <>
constexpr auto names<MirrorDtype> = std::array{"float32", "bf16", "fp16", "int8"};
template <>
constexpr auto names<Pooling> = std::array{"sum", "mean"};
template <>
constexpr auto names<Role> = std::array{"scheduler", "server", "worker"};
template <>
constexpr auto names<Op> = std::array{"sum", "product", "min", "max", "average"};
template <>
constexpr auto names<Wire> = std::array{"float32", "bf16"};
template <>
constexpr auto names<Type> =
    std::array{"float32", "float64", "bfloat16", "float16", "int32", "int64", "bytes"};

nb::object class_called(const char* name) { return nb::module_::import_("shardwire").attr(name); }

template <class T>
nb::object export_value(const T& value) {
  if constexpr (Record<T>) {
    return std::apply(
        [&](const char* name, auto... fields) {
          return class_called(name)(export_value(value.*fields)...);
        },
        record<T>);
  } else if constexpr (std::is_enum_v<T>) {
    return nb::str(names<T>.at(static_cast<std::size_t>(value)));
  } else if constexpr (std::is_integral_v<T>) {
    return nb::int_(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return nb::float_(value);
  } else if constexpr (Optional<T>) {
    return value ? export_value(*value) : nb::none();
  } else if constexpr (std::is_same_v<T, std::chrono::nanoseconds>) {
    return nb::float_(std::chrono::duration<double>(value).count());
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    return std::visit([](const auto& alternative) { return export_value(alternative); }, value);
  } else if constexpr (requires { to_python(value); }) {
    return to_python(value);
  } else if constexpr (requires { typename T::mapped_type; }) {
    nb::dict entries;
    for (const auto& [key, entry] : value) entries[to_python(key)] = export_value(entry);
    return entries;
  } else {
    nb::list entries;
    for (const auto& entry : value) entries.append(export_value(entry));
    return nb::tuple(entries);
  }
}

/// Calls `visit` with the alternative whose dataclass is `type`.
template <class... Records>
void with_alternative(const std::variant<Records...>& /*variant*/, nb::handle type,
                      nb::handle given, const auto& visit) {
  if (((type.is(class_called(std::get<0>(record<Records>))) && (visit(Records{}), true)) || ...))
    return;
  const std::array choices{std::get<0>(record<Records>)...};
  const bool is_class = given.is_type() && !given.is(type);
  const char* what = is_class ? "a class, but must be an instance of one" : "not one";
  throw nb::type_error(fmt::format("{} is {} of shardwire's {}", nb::repr(given).c_str(), what,
                                   fmt::join(choices, ", "))
                           .c_str());
}

template <class T>
void import_value(nb::handle given, const char* field, T& value) {
  if constexpr (Record<T>) {
    const nb::object fields = given.attr("__match_args__");
    std::apply(
        [&](const char* /*name*/, auto... members) {
          [[maybe_unused]] std::size_t next = 0;
          [[maybe_unused]] const auto import_field = [&](auto& member) {
            const nb::str name(fields[next++]);
            import_value(given.attr(name), name.c_str(), member);
          };
          (import_field(value.*members), ...);
        },
        record<T>);
  } else if constexpr (std::is_enum_v<T>) {
    value = enum_from<T>(given);
  } else if constexpr (Optional<T>) {
    if (given.is_none()) return;
    if constexpr (Record<typename T::value_type>)  // Check its class, as for a variant.
      with_alternative(std::variant<typename T::value_type>(), given.type(), given,
                       [](const auto&) {});
    import_value(given, field, value.emplace());
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    with_alternative(value, given.type(), given, [&](auto chosen) {
      import_value(given, field, chosen);
      value = std::move(chosen);
    });
  } else if (!nb::try_cast(given, value)) {
    const std::string message = fmt::format("{} cannot be {}", field, nb::repr(given).c_str());
    if (std::is_integral_v<T> && nb::isinstance<nb::int_>(given))
      throw nb::value_error(message.c_str());
    throw nb::type_error(message.c_str());
  }
}

}  // namespace

nb::object to_python(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

nb::object to_python(float number) { return nb::float_(to_python(fmt::format("{}", number))); }

nb::object to_python(const Status& status) {
  if (status.ok()) return nb::none();
  return class_called("Error")(std::string(to_string(status.code())), to_python(status.message()),
                               status.may_have_applied());
}

nb::object to_python(const TableDefinition& definition) { return export_value(definition); }
nb::object to_python(const Statistics& statistics) { return export_value(statistics); }
nb::object to_python(const NodeId& node) { return export_value(node); }
nb::object to_python(const Event& event) { return export_value(event); }

TableDefinition definition_from(nb::handle given) {
  TableDefinition definition;
  import_value(given, "definition", definition);
  return definition;
}

template <class Enum>
Enum enum_from(nb::handle name) {
  const std::string text = nb::str(name).c_str();
  const auto found = std::ranges::find(names<Enum>, text);
  if (found != names<Enum>.end()) return static_cast<Enum>(found - names<Enum>.begin());
  throw nb::value_error(
      fmt::format("{} is not one of {}", nb::repr(name).c_str(), fmt::join(names<Enum>, ", "))
          .c_str());
}

template MirrorDtype enum_from(nb::handle name);
template Op enum_from(nb::handle name);
template Pooling enum_from(nb::handle name);
template Role enum_from(nb::handle name);
template Type enum_from(nb::handle name);
template Wire enum_from(nb::handle name);

void add_hook(Extensions& extensions, nb::handle type,
              const std::function<void(const Event&)>& hook) {
  with_alternative(Event(), type, type,
                   [&]<class E>(const E&) { extensions.add_hook<E>(Role::worker, hook); });
}

}  // namespace shardwire::python

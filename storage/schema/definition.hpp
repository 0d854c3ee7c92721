// Validating table definitions, and converting them to and from their wire form.
#pragma once

#include <shardwire/status.hpp>
#include <shardwire/table_definition.hpp>

#include <string_view>

namespace shardwire {

namespace wire {
class TableDefinition;
}

inline constexpr std::size_t max_name_bytes = 255;
inline constexpr std::size_t max_dim = 65'536;
inline constexpr std::size_t max_tables = 4096;

/// `kind` says what is being named, such as "table".
Status validate_name(std::string_view kind, std::string_view name);
/// For a message, such as `"a", "b"`. A long list is cut short.
std::string list_names(const std::vector<std::string>& names);
Status validate_dim(std::size_t dim);
Status validate_routing(const Routing& routing);
Status validate_learning_rate(float rate);
Status validate(const TableDefinition& definition);

float learning_rate_of(const Optimizer& optimizer);
/// Whether the optimizer uses step numbers, which checkpoints must then store.
bool counts_steps(const Optimizer& optimizer);

wire::TableDefinition to_wire(const TableDefinition& definition);
/// Fails unless the definition is valid.
Result<TableDefinition> from_wire(const wire::TableDefinition& message);

}  // namespace shardwire

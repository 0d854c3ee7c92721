// Validating table definitions, and converting them to and from their wire form.
#pragma once

#include <shardwire/row_counts.hpp>
#include <shardwire/status.hpp>
#include <shardwire/table_definition.hpp>

#include <string_view>

namespace shardwire {

namespace wire {
class RowCounts;
class TableDefinition;
}  // namespace wire

inline constexpr std::size_t max_name_bytes = 255;
inline constexpr std::size_t max_dim = 65'536;
inline constexpr std::size_t max_tables = 4096;
inline constexpr std::uint32_t max_admission_count = 1000;
inline constexpr std::size_t sketch_bucket_bytes = 32;
inline constexpr std::uint64_t max_idle_steps = 200'000'000;

/// `kind` says what is being named, such as "table".
Status validate_name(std::string_view kind, std::string_view name);
/// For a message, such as `"a", "b"`. A long list is cut short.
std::string list_names(const std::vector<std::string>& names);
Status validate_dim(std::size_t dim);
Status validate_routing(const Routing& routing);
Status validate_learning_rate(float rate);
Status validate(const TableDefinition& definition);

float learning_rate_of(const Optimizer& optimizer);
bool is_any_adam(const Optimizer& optimizer);
/// Whether the optimizer or the rounding uses step numbers, which checkpoints must then store.
bool counts_steps(const TableDefinition& definition);
/// What each float of a new row's optimizer state starts as.
float initial_state(const Optimizer& optimizer);

/// How many rows the eviction policy allows on all shards together, if it has a limit.
std::optional<std::uint64_t> row_limit_of(const TableDefinition& definition);
/// Fails if the table's limits are too small to share among so many shards and partitions.
Status validate_shares(const TableDefinition& definition, std::size_t shards,
                       std::size_t partitions);

wire::TableDefinition to_wire(const TableDefinition& definition);
/// Fails unless the definition is valid.
Result<TableDefinition> from_wire(const wire::TableDefinition& message);
/// Whether a reader of checkpoint format 1 would understand all of the definition.
bool fits_format_1(const wire::TableDefinition& message);

wire::RowCounts to_wire(const RowCounts& counts);
RowCounts from_wire(const wire::RowCounts& message);

}  // namespace shardwire

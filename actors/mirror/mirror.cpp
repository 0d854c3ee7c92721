#include <shardwire/mirror.hpp>

#include <unistd.h>

#include <limits>

#include "actors/config/settings.hpp"
#include "actors/mirror/mirror_client.hpp"
#include "actors/runtime/real_platform.hpp"
#include "actors/runtime/waiting.hpp"
#include "storage/schema/definition.hpp"

namespace shardwire {

struct Mirror::State {
  State(std::string name_space, std::string_view name, MirrorDtype dtype)
      : table(std::make_shared<MirroredTable>(std::move(name_space), name, dtype)) {
    if (dtype > MirrorDtype::int8) fail(Code::invalid_argument, "the dtype is unknown");
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (client) client->forget(*table);
  }

  std::shared_ptr<MirroredTable> table;
  std::shared_ptr<MirrorClient> client;  // Null if it follows no job.
};

namespace {

constexpr std::uint32_t usual_partitions = 1024;

std::string mirror_subject(std::string_view name) {
  return fmt::format("mirror of table {:?}", name.substr(0, max_name_bytes));
}

void fill_from(const SavedTable& saved, MirroredTable& table, const Log& log) {
  const TableDefinition& definition = saved.definition();
  table.rows = std::make_unique<MirrorRows>(ServedFormat{definition.dim, table.dtype},
                                            Partitioner(definition.routing, usual_partitions));
  bool has_clamped = false;
  for (Cursor cursor; !cursor.done(); throw_if_interrupted()) {
    const RowBatch batch = saved.scan(cursor).value();
    has_clamped |=
        table.rows->put(batch.keys.span(), {definition.dim}, std::as_bytes(batch.rows.span()));
  }
  if (has_clamped) log.warn("{}", describe_clamping(table.name));
}

/// Mirrors with the same settings share a thread and its links, unless they have extensions.
std::shared_ptr<MirrorClient> client_for(const Settings& all, const Extensions& extensions) {
  const auto make = [&] {
    return std::make_shared<MirrorClient>(real_platform(all, extensions), all,
                                          parse_address(*all.scheduler).value());
  };
  if (const auto& added = detail::Additions::of(extensions); added.make_broker || added.logger)
    return make();
  const auto key =
      std::tuple(all.scheduler, all.token, all.read_token, all.encrypt, all.transport,
                 all.rdma_device, all.rdma_traffic_class, all.timeout, all.log_level, getpid());
  static std::mutex mutex;
  static std::map<std::decay_t<decltype(key)>, std::weak_ptr<MirrorClient>> clients;
  const std::scoped_lock lock(mutex);
  std::erase_if(clients, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<MirrorClient> client = clients[key].lock();
  if (!client) clients[key] = client = make();
  return client;
}

}  // namespace

Result<Mirror> start_mirror(const std::shared_ptr<MirrorClient>& client, const Settings& settings,
                            std::string_view name, const MirrorOptions& options,
                            bool needs_table) try {
  validate_name("table", name).value();
  const auto state = std::make_shared<Mirror::State>(*settings.name_space, name, options.dtype);
  if (options.start_from) fill_from(*options.start_from, *state->table, client->log());
  client->follow(state->table);
  state->client = client;
  if (!options.start_from)
    client->wait(*state->table, {.timeout = options.timeout}, needs_table).value();
  return Mirror(state);
} catch (const std::exception& error) {
  return within(mirror_subject(name), failure_from(error));
}

Result<Mirror> mirror(std::string_view table, const MirrorOptions& options,
                      const Settings& settings, const Extensions& extensions) try {
  const Settings all = resolve(settings).value();
  if (all.scheduler->empty())
    fail(Code::invalid_argument, "it needs the job's address; set SHARDWIRE_SCHEDULER");
  return start_mirror(client_for(all, extensions), all, table, options, false);
} catch (const std::exception& error) {
  return within(mirror_subject(table), failure_from(error));
}

Result<Mirror> mirror(const SavedTable& table, MirrorDtype dtype) try {
  const auto state = std::make_shared<Mirror::State>("", table.definition().name, dtype);
  fill_from(table, *state->table, Log(nullptr, *resolve({}).value().log_level));
  return Mirror(state);
} catch (const std::exception& error) {
  return within(mirror_subject(table.definition().name), failure_from(error));
}

const std::string& Mirror::name() const { return state_->table->name; }
std::size_t Mirror::dim() const { return state_->table->rows->format().width; }
MirrorDtype Mirror::dtype() const { return state_->table->dtype; }
std::uint64_t Mirror::count() const { return state_->table->rows->size(); }

Status Mirror::pull(std::span<const Key> keys, std::span<float> rows,
                    std::span<std::uint8_t> found) const {
  return state_->table->rows->pull(keys, rows, found);
}

Status Mirror::pull_bags(const Bags& bags, std::span<float> vectors) const {
  return state_->table->rows->pull_bags(bags, vectors);
}

std::chrono::duration<double> Mirror::lag() const {
  const Time fresh_as_of = state_->table->fresh_as_of;
  if (fresh_as_of != Time::min()) return state_->client->now() - fresh_as_of;
  return std::chrono::duration<double>(std::numeric_limits<double>::infinity());
}

Status Mirror::wait(const MirrorWaitOptions& options) const {
  return within(mirror_subject(name()),
                state_->client
                    ? state_->client->wait(*state_->table, options, false)
                    : Status(Code::invalid_argument, "it is a checkpoint's, and follows no job"));
}

}  // namespace shardwire

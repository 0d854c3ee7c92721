#include "actors/node/node.hpp"

#include <algorithm>
#include <limits>

#include "actors/actor/addresses.hpp"
#include "actors/config/settings.hpp"
#include "actors/runtime/waiting.hpp"
#include "actors/scheduler/scheduler_actor.hpp"
#include "actors/shard/shard_actor.hpp"
#include "proto/failure.hpp"
#include "storage/schema/definition.hpp"
#include "transport/descriptor_watch.hpp"

namespace shardwire {
namespace {

/// The scheduler actor, or one shard actor.
struct NodeActor {
  Loop* loop;
  std::shared_ptr<NodeStatus> status;
  Handle<EnterBarrier> handle;
};

NodeActor add_scheduler(Runtime& runtime, Loop& loop, const Address& address, JobShape shape) {
  log_descriptor_shortages(loop, runtime.log());
  auto status = std::make_shared<NodeStatus>();
  return {&loop, status, runtime.spawn<SchedulerActor>(loop, runtime, address, shape, status)};
}

Address shifted(Address address, int shard) {
  if (address.port == 0) return address;
  if (address.port + shard > std::numeric_limits<std::uint16_t>::max()) {
    fail(Code::invalid_argument, "{} leaves no port for shard {}", to_string(address), shard);
  }
  address.port = static_cast<std::uint16_t>(address.port + shard);
  return address;
}

/// `first` describes the first shard, which runs on `first_loop`.
std::vector<NodeActor> add_shards(Runtime& runtime, Loop& first_loop, ShardOptions first) {
  first_loop.run([&] { first.server = first_loop.random(); });
  first.memory = std::make_shared<MemoryLimit>(*runtime.settings().memory_limit,
                                               runtime.platform().measure_memory);
  std::vector<NodeActor> shards;
  for (int index = 0; index < *runtime.settings().shards; ++index) {
    Loop& loop = index == 0 ? first_loop : runtime.add_loop();
    log_descriptor_shortages(loop, runtime.log());
    ShardOptions options = first;
    options.index = index;
    options.listen = shifted(first.listen, index);
    options.advertise = shifted(first.advertise, index);
    auto status = std::make_shared<NodeStatus>();
    shards.push_back({&loop, status, runtime.spawn<ShardActor>(loop, runtime, options, status)});
  }
  return shards;
}

}  // namespace

struct Node::State {
  State(Role node_role, Platform platform, const Settings& settings)
      : role(node_role), runtime(std::move(platform), resolve(settings).value()) {}

  static const State& of(const Node& node) { return *node.state_; }

  Role role;
  Runtime runtime;
  std::vector<NodeActor> actors;
};

Node::Node(std::unique_ptr<State> state) : state_(std::move(state)) {}
Node::Node(Node&&) noexcept = default;
Node& Node::operator=(Node&&) noexcept = default;
Node::~Node() = default;

std::string Node::address() const { return to_string(state_->actors.front().status->address); }

Code await_end(const Node& node, Time deadline) {
  for (const NodeActor& actor : Node::State::of(node).actors) {
    const Code waited = wait_until(*actor.loop, [&] { return actor.status->ended(); }, deadline);
    if (waited != Code::ok) return waited;
  }
  return Code::ok;
}

ServerIdentity identity_of(const Node& node) {
  const Node::State& state = Node::State::of(node);
  if (state.role != Role::server) fail(Code::invalid_argument, "this node is not a server");
  if (node.ended()) fail(Code::closed, "the server has stopped");
  if (std::ranges::any_of(state.actors, &Loop::is_current, &NodeActor::loop))
    fail(Code::would_deadlock, "a handler must not block");
  const int rank = state.actors.front().status->rank;
  if (rank < 0) fail(Code::busy, "the server has not joined its job yet");
  return {state.runtime.platform(), state.runtime.settings(), rank};
}

Status Node::wait() const {
  if (await_end(*this, never) == Code::cancelled) return interrupted();
  for (const NodeActor& actor : state_->actors) {
    if (!actor.status->outcome().ok()) return actor.status->outcome();
  }
  return {};
}

bool Node::ended() const {
  return std::ranges::all_of(state_->actors,
                             [](const NodeActor& actor) { return actor.status->ended(); });
}

std::string Node::metrics_address() const { return state_->runtime.metrics_address(); }

Status Node::barrier(std::string_view name, const BarrierOptions& options) const {
  const std::string subject = fmt::format("barrier {:?}", name.substr(0, max_name_bytes));
  const auto entry = barrier_entry(state_->role, name, options);
  if (!entry.ok()) return within(subject, entry.status());
  if (std::ranges::any_of(state_->actors, &Loop::is_current, &NodeActor::loop))
    return within(subject, {Code::would_deadlock, "a handler must not block"});
  const NodeActor& first = state_->actors.front();
  const Time deadline =
      after(first.loop->now(), options.timeout.value_or(*state_->runtime.settings().timeout));
  const auto outcome = std::make_shared<NodeStatus>();
  first.handle.send(EnterBarrier{entry.value(), deadline, outcome});
  // Wait a little past the deadline, because the actor's own timeout says who is missing. The actor
  // does not time out while its server has yet to join.
  const Code waited = wait_until(
      *first.loop, [&] { return outcome->ended(); }, deadline + std::chrono::milliseconds(100));
  if (waited == Code::cancelled) return within(subject, interrupted());
  return within(subject, waited == Code::ok
                             ? outcome->outcome()
                             : Status(Code::timed_out, "the server did not join in time"));
}

Statistics Node::statistics() const { return state_->runtime.statistics(state_->role); }

void Node::stop() const {
  for (const NodeActor& actor : state_->actors) actor.handle.send(Stop{});
}

detail::Attendance::Attendance(const Node& scheduler)
    : joined(scheduler.state_->actors.front().status->joined.read()),
      departed(scheduler.state_->actors.front().status->departed.read()),
      died(scheduler.state_->actors.front().status->died.read()),
      has_replicas(*scheduler.state_->runtime.settings().replicas > 1) {}

void detail::Attendance::observe(const Node& scheduler, const Observer& observer) {
  NodeStatus& status = *scheduler.state_->actors.front().status;
  for (const auto& [name, list] :
       {std::pair("joined", &status.joined), std::pair("departed", &status.departed),
        std::pair("died", &status.died)}) {
    list->observe([observer, list_name = name](Time time, const std::string& node) {
      observer(list_name, time.time_since_epoch().count(), node);
    });
  }
}

Node start_scheduler(Platform platform, const Settings& settings) {
  auto state = std::make_unique<Node::State>(Role::scheduler, std::move(platform), settings);
  const Settings& all = state->runtime.settings();
  const JobShape shape{static_cast<std::uint32_t>(*all.servers),
                       static_cast<std::uint32_t>(*all.workers),
                       static_cast<std::uint32_t>(*all.partitions), *all.dead_after,
                       static_cast<std::uint32_t>(*all.replicas)};
  if (shape.replicas > std::max(shape.servers, 1U))
    fail(Code::invalid_argument, "{} replicas need as many servers, but the job has {}",
         shape.replicas, shape.servers);
  state->actors.push_back(add_scheduler(state->runtime, state->runtime.add_loop(),
                                        parse_address(*all.listen).value(), shape));
  state->runtime.serve_probes([status = state->actors.front().status] { return !status->ended(); });
  return Node(std::move(state));
}

Node start_server(Platform platform, const Settings& settings) {
  auto state = std::make_unique<Node::State>(Role::server, std::move(platform), settings);
  const Settings& all = state->runtime.settings();
  if (all.scheduler->empty()) {
    throw Error({Code::invalid_argument, "a server needs --scheduler or SHARDWIRE_SCHEDULER"});
  }
  state->actors = add_shards(state->runtime, state->runtime.add_loop(),
                             {.scheduler = parse_address(*all.scheduler).value(),
                              .listen = parse_address(*all.listen).value(),
                              .advertise = parse_advertised(*all.advertise),
                              .rank = all.rank});
  state->runtime.serve_probes([shards = state->actors] {
    return std::ranges::all_of(shards, [](const NodeActor& shard) {
      return shard.status->rank >= 0 && !shard.status->ended();
    });
  });
  return Node(std::move(state));
}

Node start_in_role(Platform platform, const Launch& launch) {
  Node node = launch.role == Role::server
                  ? start_server(std::move(platform), launch.settings)
                  : start_scheduler(std::move(platform), launch.scheduler_settings);
  if (!launch.warning.empty()) Node::State::of(node).runtime.log().warn("{}", launch.warning);
  return node;
}

void log_descriptor_shortages(Loop& loop, const Log& log) {
  for (const char* scheme : {"tcp", "shm"}) {
    auto* watch = dynamic_cast<DescriptorWatch*>(loop.find_broker(scheme));
    if (watch == nullptr) continue;
    loop.run([&] {
      watch->log_shortages_to([log](const std::string& text) { log.error("{}", text); });
    });
  }
}

Address embed_job(Runtime& runtime, Loop& worker_loop) {
  const Settings& settings = runtime.settings();
  if (*settings.shards > *settings.partitions) {
    fail(Code::invalid_argument, "{} shards need as many partitions, not {}", *settings.shards,
         *settings.partitions);
  }
  if (*settings.replicas > 1)
    runtime.log().warn(
        "`replicas` has no effect, since the rows are in this process. Start the program with "
        "`shardwire run --servers {0} --replicas {0}`",
        *settings.replicas);
  const Address inside{"local", "embedded", 0};
  // All nodes are in one process and die together, so they need no heartbeats.
  const JobShape shape{1, 1, static_cast<std::uint32_t>(*settings.partitions), {}};
  Address scheduler = add_scheduler(runtime, worker_loop, inside, shape).status->address;
  add_shards(runtime, worker_loop, {.scheduler = scheduler, .listen = inside});
  return scheduler;
}

Result<Node> start_scheduler(const Settings& settings, const Extensions& extensions) try {
  return start_in_role(real_platform(settings, extensions), launch_as(Role::scheduler, settings));
} catch (const std::exception& error) {
  return failure_from(error);
}

Result<Node> start_server(const Settings& settings, const Extensions& extensions) try {
  return start_in_role(real_platform(settings, extensions), launch_as(Role::server, settings));
} catch (const std::exception& error) {
  return failure_from(error);
}

}  // namespace shardwire

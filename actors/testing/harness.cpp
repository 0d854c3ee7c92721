#include <shardwire/testing/harness.hpp>

#include <shardwire/resource.hpp>

#include <cstdlib>
#include <variant>

#include "actors/api/operator_request.hpp"
#include "actors/config/settings.hpp"
#include "actors/node/node.hpp"
#include "actors/protocol/streams.hpp"
#include "actors/testing/simulated_disk.hpp"
#include "actors/testing/simulated_pool.hpp"
#include "actors/worker/session.hpp"
#include "transport/sim/simulation.hpp"

namespace shardwire {
namespace {

constexpr int scheduler_port = 1;
constexpr int first_server_port = 2;
constexpr std::size_t max_trace_events = 200;
constexpr std::size_t max_header_text = 200;

template <class... Args>
[[noreturn]] void misuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(Code::invalid_argument, format, std::forward<Args>(args)...);
}

std::uint64_t choose_seed(std::uint64_t given) {
  const char* text = std::getenv("SHARDWIRE_SEED");
  return text != nullptr ? std::stoull(text) : given;
}

/// A fault's description, or a message.
using TraceEvent = std::variant<std::string, std::shared_ptr<SimMessage>>;

std::string trace_line(const TraceEvent& event) {
  if (const auto* fault = std::get_if<std::string>(&event)) return "** " + *fault;
  const SimMessage& message = *std::get<std::shared_ptr<SimMessage>>(event);
  wire::Header header = message.frame.header;
  header.clear_patience_us();
  if (header.has_hello()) header.mutable_hello()->clear_challenge();
  if (header.has_proof()) header.set_proof("");
  return fmt::format("{} -> {}  {}", message.from, message.to,
                     header.ShortDebugString().substr(0, max_header_text));
}

/// A role and rank in the job, and the process that has them now.
struct SimulatedNode {
  Role role;
  int rank;
  std::shared_ptr<SimNode> process{};
  std::optional<Node> node{};
  std::shared_ptr<Session> session{};
  Worker* worker = nullptr;
};

}  // namespace

struct Message::State {
  SimMessage& unsent() const {
    if (message->left)
      misuse("the message from {} to {} has left already", message->from, message->to);
    return *message;
  }

  std::shared_ptr<SimMessage> message;
};

struct Harness::State {
  explicit State(const HarnessOptions& given)
      : options(given), seed(choose_seed(given.seed)), simulation(seed) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  // Kills all nodes instead of closing them, because a test may have left the network broken.
  ~State() {
    is_ending = true;
    simulation.network().tap = nullptr;
    for (auto& [name, entry] : nodes) {
      if (entry.process) entry.process->dead = true;
    }
    for (const SimulatedNode& entry : former_workers) entry.process->dead = true;
    operator_process->dead = true;
    simulation.network().reset("", "");
    drains.clear();
    for (auto& [name, entry] : nodes) end(entry);
    for (SimulatedNode& entry : former_workers) end(entry);
  }

  SimulatedNode& node_called(const std::string& name) {
    const auto found = nodes.find(name);
    if (found == nodes.end()) misuse("the job has no node called {:?}", name);
    return found->second;
  }

  void add_to_trace(TraceEvent event) {
    trace.emplace_back(simulation.now(), std::move(event));
    if (trace.size() <= max_trace_events) return;
    trace.pop_front();
    ++forgotten_events;
  }

  /// Checks the names, and writes the fault in the trace.
  void note(std::string_view fault, const std::string& a, const std::string& b = "") {
    node_called(a);
    if (!b.empty()) node_called(b);
    add_to_trace(fmt::format("{} {}{}{}", fault, a, b.empty() ? "" : " and ", b));
  }

  void on_sent(const std::shared_ptr<SimMessage>& message) {
    drop_past_messages();
    ++traffic.messages;
    if (message->from == "scheduler" || message->to == "scheduler") {
      ++traffic.scheduler_messages;
      traffic.scheduler_bytes += sizeof(FramePrefix) + message->frame.header.ByteSizeLong();
    }
    // Pings are like heartbeats: they never stop, so `step` and the trace leave them out.
    const wire::Header& header = message->frame.header;
    if (header.has_heartbeat() || (header.stream() == replication_stream && !header.is_post()))
      return;
    unseen.push_back(message);
    add_to_trace(message);
  }

  void drop_past_messages() {
    while (!unseen.empty() && unseen.front()->sent < simulation.now()) unseen.pop_front();
  }

  Platform platform_of(const std::shared_ptr<SimNode>& process) {
    return {[this, process] { return simulation.make_loop(process); }, make_simulated_pool, disk,
            options.extensions};
  }

  Settings common_settings() const {
    Settings settings = options.settings;
    settings.scheduler = fmt::format("sim://scheduler:{}", scheduler_port);
    settings.advertise = "";
    settings.metrics = settings.probes = "";
    settings.servers = options.servers;
    settings.workers = options.workers;
    settings.shards = settings.shards.value_or(1);
    settings.log_level = settings.log_level.value_or("off");
    return settings;
  }

  void start(const std::string& name) {
    SimulatedNode& entry = node_called(name);
    entry.process = std::make_shared<SimNode>(SimNode{name});
    const Platform platform = platform_of(entry.process);
    Settings settings = common_settings();
    settings.rank = entry.rank;
    settings.add = has_added_servers;
    if (entry.role == Role::scheduler) {
      settings.listen = settings.scheduler;
      if (!settings.team.value_or("").empty()) settings.workers = 0;
      entry.node = start_scheduler(platform, settings);
    } else if (entry.role == Role::server) {
      settings.listen =
          fmt::format("sim://server:{}", first_server_port + (entry.rank * *settings.shards));
      entry.node = start_server(platform, settings);
    } else {
      entry.session = Session::start(platform, settings, {.attempt = std::to_string(teams)});
    }
  }

  Status finish_joining(SimulatedNode& entry) {
    Status status = entry.session->finish_joining();
    if (status.ok()) entry.worker = &workers.emplace_back(entry.session);
    return status;
  }

  static void end(SimulatedNode& entry) {
    entry.node.reset();
    if (entry.session) std::exchange(entry.session, nullptr)->shut();
  }

  HarnessOptions options;
  std::uint64_t seed;
  Simulation simulation;
  std::shared_ptr<Disk> disk = std::make_shared<SimulatedDisk>();
  std::deque<std::pair<Time, TraceEvent>> trace;  // The latest events, for a failed test's report.
  std::size_t forgotten_events = 0;
  Traffic traffic;
  std::deque<std::shared_ptr<SimMessage>> unseen;
  std::deque<Worker> workers;
  std::map<std::string, SimulatedNode> nodes;
  std::deque<SimulatedNode> former_workers;
  int teams = 0;
  bool is_ending = false;
  bool has_added_servers = false;
  std::shared_ptr<SimNode> operator_process = std::make_shared<SimNode>(SimNode{"operator"});
  std::deque<OperatorRequest> drains;
};

Harness::Harness(const HarnessOptions& options) : state_(std::make_unique<State>(options)) {
  if (options.workers < 1) misuse("a harness needs at least one worker");
  state_->simulation.network().tap = std::bind_front(&State::on_sent, state_.get());
  auto& nodes = state_->nodes;
  nodes.emplace("scheduler", SimulatedNode{Role::scheduler, 0});
  for (int rank = 0; rank < options.servers; ++rank)
    nodes.emplace(fmt::format("server {}", rank), SimulatedNode{Role::server, rank});
  for (int rank = 0; rank < options.workers; ++rank)
    nodes.emplace(fmt::format("worker {}", rank), SimulatedNode{Role::worker, rank});
  for (const auto& [name, entry] : nodes) state_->start(name);
  for (auto& [name, entry] : nodes) {
    if (entry.role == Role::worker) state_->finish_joining(entry).value();
  }
}

Harness::~Harness() = default;

Worker& Harness::worker(int rank) {
  return *state_->node_called(fmt::format("worker {}", rank)).worker;
}

std::optional<Status> Harness::outcome(const std::string& node) const {
  const SimulatedNode& entry = state_->node_called(node);
  if (!entry.node) misuse("{} is a worker, or was killed", node);
  return entry.node->ended() ? std::optional(entry.node->wait()) : std::nullopt;
}

Harness::Duration Harness::now() const { return state_->simulation.now() - Time(); }

void Harness::run_for(Duration time) { state_->simulation.run_for(time); }

bool Harness::run_until(const std::function<bool()>& done, Duration limit) {
  return state_->simulation.run_until(done, after(state_->simulation.now(), limit));
}

std::optional<Message> Harness::step(Duration limit) {
  auto& unseen = state_->unseen;
  const auto found_one = [&] {
    state_->drop_past_messages();
    return !unseen.empty();
  };
  if (!run_until(found_one, limit)) return std::nullopt;
  Message message(std::make_shared<Message::State>(Message::State{std::move(unseen.front())}));
  unseen.pop_front();
  return message;
}

Message Harness::expect(const std::string& from, const std::string& to, const Filter& filter,
                        Duration limit) {
  state_->node_called(from);
  state_->node_called(to);
  const Duration end = now() + limit;
  while (const auto message = step(end - now())) {
    if (message->from() == from && message->to() == to && (!filter || filter(message->header())))
      return *message;
  }
  fail(Code::timed_out, "{} sent {} no such message\n{}", from, to, trace());
}

void Harness::hold(const Message& message) { Network::reschedule(message.state_->unsent(), never); }

void Harness::delay(const Message& message, Duration time) const {
  Network::reschedule(message.state_->unsent(), after(state_->simulation.now(), time));
}

void Harness::drop(const Message& message) { Network::drop(message.state_->unsent()); }

void Harness::inject(const std::string& from, const std::string& to, const wire::Header& header,
                     const std::vector<std::string>& parts) {
  state_->note("inject between", from, to);
  if (parts.size() > frame_parts) misuse("a frame has at most {} parts", frame_parts);
  Frame frame{header};
  for (std::size_t i = 0; i < parts.size(); ++i)
    frame.parts[i] = copy_of(std::as_bytes(std::span(parts[i])));
  if (!state_->simulation.network().inject(from, to, frame)) {
    fail(Code::unreachable, "there is no link from {} to {}", from, to);
  }
}

void Harness::reset(const std::string& a, const std::string& b) {
  state_->note("reset", a, b);
  state_->simulation.network().reset(a, b);
}

void Harness::partition(const std::string& a, const std::string& b) {
  state_->note("partition", a, b);
  state_->simulation.network().partition(a, b);
}

void Harness::block(const std::string& from, const std::string& to) {
  state_->note("block one way between", from, to);
  state_->simulation.network().block(from, to);
}

void Harness::heal() {
  state_->add_to_trace("heal");
  state_->simulation.network().heal();
}

void Harness::blackhole(const std::string& a, const std::string& b) {
  state_->note("blackhole", a, b);
  state_->simulation.network().blackhole(a, b);
}

void Harness::freeze(const std::string& node) {
  state_->note("freeze", node);
  state_->node_called(node).process->frozen = true;
}

void Harness::thaw(const std::string& node) {
  state_->note("thaw", node);
  state_->simulation.thaw(*state_->node_called(node).process);
}

void Harness::kill(const std::string& node) {
  state_->note("kill", node);
  SimulatedNode& entry = state_->node_called(node);
  if (node == "mirror") misuse("to end a mirror, destroy it");
  entry.process->dead = true;
  state_->simulation.network().reset(node, "");
  State::end(entry);
}

void Harness::crash_after(const std::string& node, Duration time) {
  const SimulatedNode& entry = state_->node_called(node);
  if (entry.role == Role::worker) misuse("{} is a worker", node);
  state_->simulation.at(state_->simulation.now() + time,
                        [&state = *state_, process = entry.process] {
                          if (process->dead) return;
                          state.note("crash", process->name);
                          process->dead = process->frozen = true;
                          state.simulation.network().reset(process->name, "");
                        });
}

void Harness::restart_after(const std::string& node, Duration time) {
  if (state_->node_called(node).role == Role::worker) misuse("{} is a worker", node);
  state_->simulation.at(state_->simulation.now() + time, [this, node] {
    if (!state_->is_ending) std::ignore = restart(node);
  });
}

Status Harness::restart(const std::string& node) {
  kill(node);
  state_->note("start", node);
  state_->start(node);
  SimulatedNode& entry = state_->node_called(node);
  return entry.role == Role::worker ? state_->finish_joining(entry) : Status();
}

Status Harness::replace_team(int size) {
  if (state_->options.settings.team.value_or("").empty() || size < 1)
    misuse("a new team needs the `team` setting, and at least one worker");
  state_->add_to_trace(fmt::format("new team of {}", size));
  auto& nodes = state_->nodes;
  const auto name_of = [](int rank) { return fmt::format("worker {}", rank); };
  for (int rank = 0; rank < state_->options.workers; ++rank)
    state_->former_workers.push_back(std::move(nodes.extract(name_of(rank)).mapped()));
  state_->options.workers = size;
  ++state_->teams;
  for (int rank = 0; rank < size; ++rank) {
    nodes.emplace(name_of(rank), SimulatedNode{Role::worker, rank});
    state_->start(name_of(rank));
  }
  Status first;
  for (int rank = 0; rank < size; ++rank) {
    const Status status = state_->finish_joining(nodes.at(name_of(rank)));
    if (first.ok()) first = status;
  }
  return first;
}

std::string Harness::add_server() {
  int rank = 0;
  while (state_->nodes.contains(fmt::format("server {}", rank))) ++rank;
  std::string name = fmt::format("server {}", rank);
  state_->nodes.emplace(name, SimulatedNode{Role::server, rank});
  state_->has_added_servers = true;
  state_->note("add", name);
  state_->start(name);
  return name;
}

Rpc Harness::drain(const std::string& server) {
  state_->note("drain", server);
  const SimulatedNode& entry = state_->node_called(server);
  if (entry.role != Role::server) misuse("{} is not a server", server);
  return state_->drains
      .emplace_back(state_->platform_of(state_->operator_process), state_->common_settings(),
                    drain_request(entry.rank))
      .rpc();
}

Result<Mirror> Harness::mirror(std::string_view table, const MirrorOptions& options) {
  SimulatedNode& entry =
      state_->nodes.try_emplace("mirror", SimulatedNode{Role::worker, -1}).first->second;
  if (!entry.process) entry.process = std::make_shared<SimNode>(SimNode{"mirror"});
  const Settings settings = resolve(state_->common_settings()).value();
  return start_mirror(std::make_shared<MirrorClient>(state_->platform_of(entry.process), settings,
                                                     parse_address(*settings.scheduler).value()),
                      settings, table, options, false);
}

Traffic Harness::traffic() const { return state_->traffic; }

std::string Harness::trace() const {
  std::string text = fmt::format("Replay with SHARDWIRE_SEED={}. Events, after {} earlier ones:\n",
                                 state_->seed, state_->forgotten_events);
  for (const auto& [time, event] : state_->trace) {
    const std::chrono::duration<double> seconds = time - Time();
    text += fmt::format("{:12.6f}  {}\n", seconds.count(), trace_line(event));
  }
  return text;
}

const std::string& Message::from() const { return state_->message->from; }
const std::string& Message::to() const { return state_->message->to; }
const wire::Header& Message::header() const { return state_->message->frame.header; }

}  // namespace shardwire

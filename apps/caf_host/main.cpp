// A CAF application that embeds a Shardwire job. Its actors fit rows to targets by gradient descent
// without blocking. A hook reports each finished call to another actor.
#include <shardwire/caf.hpp>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/stateful_actor.hpp>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <iostream>

namespace sw = shardwire;

using Row = std::shared_ptr<std::array<float, 1>>;
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(Row)

namespace {

constexpr int learners = 3;
constexpr int steps = 20;

using Report = caf::atom_constant<caf::atom("report")>;

/// Counts the calls that the hook reports.
caf::behavior call_counter(caf::stateful_actor<std::map<std::string, int>>* self) {
  return {
      [=](const sw::Event& event) { ++self->state[std::get<sw::CallFinished>(event).call]; },
      [=](Report) {
        return fmt::format("{} pull, {} update_and_pull", self->state["pull"],
                           self->state["update_and_pull"]);
      },
  };
}

/// Moves the row of `key` towards the value `key`, and sends the final value to `owner`.
caf::behavior learner(caf::stateful_actor<int>* self, const sw::Worker* worker,
                      const sw::Table* table, int key, const caf::actor& owner) {
  const std::array keys{static_cast<sw::Key>(key)};
  const Row first = std::make_shared<Row::element_type>();
  sw::call_for(self, *worker, [=] { return table->pull(keys, *first); }, first);
  self->state = 0;
  return {[=](const sw::Ended<>& call, const Row& row) {
    float& value = row->front();
    if (!call.status.ok() || self->state++ == steps) {
      self->send(owner, fmt::format("row {} is {:.3f}: {}", key, value, to_string(call.status)));
      return self->quit();
    }
    value -= static_cast<float>(key);  // The gradient of half the squared error.
    sw::call_for(self, *worker, [=] { return table->update_and_pull(keys, *row, *row); }, row);
  }};
}

void run(caf::actor_system& system) {
  const caf::scoped_actor self(system);
  const caf::actor counter = system.spawn(call_counter);
  sw::Extensions extensions;
  extensions.set_logger(spdlog::stderr_logger_mt("host"));
  extensions.add_hook<sw::CallFinished>(sw::Role::worker, [counter](const sw::CallFinished& call) {
    caf::anon_send(counter, sw::Event(call));
  });

  // With no scheduler named, the whole job runs in this process.
  sw::Worker worker = sw::join({.scheduler = ""}, extensions).value();
  const sw::Table table =
      worker.table({.name = "rows", .dim = 1, .optimizer = sw::Sgd{.lr = 0.5F}}).value();
  for (int key = 1; key <= learners; ++key)
    system.spawn(learner, &worker, &table, key, caf::actor_cast<caf::actor>(self));
  const auto print = [](const std::string& line) { std::cout << line << '\n'; };
  for (int done = 0; done < learners; ++done) self->receive(print);

  worker.close().value();  // Returns after the hook has received every event.
  self->send(counter, Report::value);
  self->receive(print);
}

}  // namespace

int main() try {
  caf::actor_system_config config;
  caf::actor_system system(config);
  run(system);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

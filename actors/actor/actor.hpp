#pragma once

#include <shardwire/settings.hpp>

#include "actors/actor/handle.hpp"
#include "actors/actor/log.hpp"
#include "actors/actor/platform.hpp"
#include "storage/memory/recycler.hpp"

namespace shardwire {

/// Runs a task inside an actor at a given time. Destroying or replacing the alarm cancels the task,
/// even if it is already in the mailbox. The task itself may do so.
class Alarm {
 public:
  Alarm() = default;
  Alarm(Loop& loop, const Mailbox& actor, Time time, Task task) : state_(make_recycled<State>()) {
    state_->task = std::move(task);
    timer_ = loop.at(time, [&actor, state = state_.get()] {
      actor.deliver(RunTask{[weak = state->weak_from_this()] {
        if (const auto due = weak.lock()) due->task();
      }});
    });
  }

 private:
  struct State : std::enable_shared_from_this<State> {
    Task task;
  };

  std::shared_ptr<State> state_;
  Timer timer_;
};

/// An actor's only access to time, randomness, threads and files, which lets a simulation run it.
struct Context {
  /// Runs `task` in the actor, after the messages already in its mailbox. Any thread may call it.
  void defer(Task task) const { self.deliver(RunTask{std::move(task)}); }
  [[nodiscard]] Alarm at(Time time, Task task) const { return {loop, self, time, std::move(task)}; }
  /// Unlike `defer`, lets the loop poll its links first. For the next slice of long work.
  [[nodiscard]] Alarm after_polling(Task task) const { return at(loop.now(), std::move(task)); }
  /// Has `Actor::advance` run once more, for what has changed during this run of it.
  void advance_again() const {
    defer([] {});
  }
  /// A continuation for a request, which runs `handler` in the actor.
  Continuation then(std::function<void(Reply&)> handler) const {
    return {&self, std::move(handler)};
  }

  Loop& loop;
  const Platform& platform;
  const Settings& settings;  ///< With every default filled in.
  const Log& log;
  const Mailbox& self;
};

/// The base of all actors. An actor runs on one loop and handles one message at a time.
///
/// A derived class lists its messages as `using Handle = shardwire::Handle<...>`, and has an `on`
/// for each. If a handler throws, the actor gets `Stop` with the exception as the cause.
class Actor {
 public:
  Actor(const Actor&) = delete;
  Actor& operator=(const Actor&) = delete;
  virtual ~Actor() = default;

  virtual void on(Stop& stop) = 0;
  virtual void on(RunTask& run) { run.task(); }
  // The three messages of every table call. They bypass CAF's type matching, for speed.
  virtual void on(Submit& /*submit*/) { throw std::logic_error("an actor got an unexpected call"); }
  virtual void on(Request& /*request*/) {
    throw std::logic_error("an actor got an unexpected request");
  }
  static void on(Reply& reply) { reply.then(reply); }

  /// Runs after every message.
  virtual void advance() {}

 protected:
  explicit Actor(const Context& context) : context_(context) {}

  const Context& context() const { return context_; }
  Loop& loop() const { return context_.loop; }
  const Settings& settings() const { return context_.settings; }
  const Log& log() const { return context_.log; }

 private:
  Context context_;
};

}  // namespace shardwire

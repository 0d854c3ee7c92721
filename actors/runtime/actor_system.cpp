// The only file that uses CAF's API.
#include "actors/runtime/actor_system.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>

#include "proto/failure.hpp"

// A mailbox orders a send before its handling, but inside CAF, where ThreadSanitizer cannot see it.
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define SHARDWIRE_SENDING_TO(actor) __tsan_release(actor)
#define SHARDWIRE_RECEIVED_BY(actor) __tsan_acquire(actor)
#else
#define SHARDWIRE_SENDING_TO(actor)
#define SHARDWIRE_RECEIVED_BY(actor)
#endif

namespace shardwire {
struct Quit {};
}  // namespace shardwire

// Messages stay inside the process, so CAF need not know how to serialize them.
#define SHARDWIRE_MESSAGE(Type)                  \
  CAF_ALLOW_UNSAFE_MESSAGE_TYPE(shardwire::Type) \
  template void shardwire::Mailbox::send(shardwire::Type&&) const;

namespace shardwire {
namespace {

// After this many messages an actor lets the loop look at its sockets and timers.
constexpr std::size_t messages_per_turn = 16;

/// Resumes an actor on its loop, whichever thread it was that sent it a message.
class LoopUnit final : public caf::execution_unit {
 public:
  LoopUnit(caf::actor_system& system, Loop& loop) : execution_unit(&system), loop_(loop) {}

  void exec_later(caf::resumable* job) override {
    loop_.post([this, job] {
      const auto result = job->resume(this, messages_per_turn);
      if (result == caf::resumable::resume_later) return exec_later(job);
      intrusive_ptr_release(job);
      if (result == caf::resumable::done) done_ = true;
    });
  }

  void await_done() {
    loop_.settle([this] { return done_.load(); });
  }

 private:
  Loop& loop_;
  std::atomic<bool> done_ = false;
};

/// Replaces CAF's scheduler. Our actors bring their own execution units, so only CAF's could come
/// here.
class Coordinator final : public caf::scheduler::abstract_coordinator, caf::execution_unit {
 public:
  explicit Coordinator(caf::actor_system& host)
      : abstract_coordinator(host), execution_unit(&host) {}

  /// How `actor_system_config::load` makes one.
  static module* make(caf::actor_system& host, caf::detail::type_list<> /*arguments*/) {
    return new Coordinator(host);
  }

  void start() override {}  // CAF's would start a thread for printing.
  void stop() override {}
  caf::actor_clock& clock() noexcept override { return clock_; }
  void enqueue(caf::resumable* job) override { exec_later(job); }

  void exec_later(caf::resumable* job) override {
    while (job->resume(this, messages_per_turn) == caf::resumable::resume_later) {
    }
    intrusive_ptr_release(job);
  }

 private:
  caf::detail::simple_actor_clock clock_;  // Never ticks: deadlines are the loops' business.
};

class Host final : public caf::event_based_actor {
 public:
  explicit Host(caf::actor_config& config) : event_based_actor(config) {}

  void adopt(std::unique_ptr<Actor> actor) { actor_ = std::move(actor); }
  caf::behavior make_behavior() override;

 private:
  template <class Message>
  auto handler() {
    return [this](Message& message) {
      SHARDWIRE_RECEIVED_BY(ctrl());
      try {
        if (actor_) actor_->on(message);
      } catch (const std::exception& error) {
        Stop stop{failure_from(error)};
        actor_->on(stop);
      }
    };
  }

  std::unique_ptr<Actor> actor_;
};

}  // namespace

struct Mailbox::Binding {
  Binding(caf::actor_system& system, Loop& loop) : unit(system, loop) {}

  LoopUnit unit;
  caf::actor actor;
};

template <class Message>
void Mailbox::send(Message&& message) const {
  auto element = caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                           std::forward<Message>(message));
  SHARDWIRE_SENDING_TO(binding_->actor->ctrl());
  binding_->actor->enqueue(std::move(element), &binding_->unit);
}

}  // namespace shardwire

SHARDWIRE_MESSAGE(Request)
SHARDWIRE_MESSAGE(Reply)
SHARDWIRE_MESSAGE(Submit)
SHARDWIRE_MESSAGE(Abandon)
SHARDWIRE_MESSAGE(Cancel)
SHARDWIRE_MESSAGE(Alarm)
SHARDWIRE_MESSAGE(PeerLost)
SHARDWIRE_MESSAGE(LinkChosen)
SHARDWIRE_MESSAGE(WorkerJoined)
SHARDWIRE_MESSAGE(WorkerGone)
SHARDWIRE_MESSAGE(Stop)
SHARDWIRE_MESSAGE(Quit)

namespace shardwire {

// CAF tries the handlers in order, so the frequent ones come first.
caf::behavior Host::make_behavior() {
  return {handler<Request>(),
          handler<Reply>(),
          handler<Submit>(),
          handler<Abandon>(),
          handler<Cancel>(),
          handler<Alarm>(),
          handler<PeerLost>(),
          handler<LinkChosen>(),
          handler<WorkerJoined>(),
          handler<WorkerGone>(),
          handler<Stop>(),
          [this](const Quit&) {
            SHARDWIRE_RECEIVED_BY(ctrl());
            actor_.reset();
            quit();
          }};
}

// Never destroyed. CAF's destructor needs every thread that has used the system to let go of a
// thread-local reference, which fails at exit and waits forever for the host's own threads.
static caf::actor_system& caf_system() {
  static auto* config = &(new caf::actor_system_config)->load<Coordinator>();
  static auto* system = new caf::actor_system(*config);
  return *system;
}

Mailbox spawn_actor(Loop& loop, const ActorFactory& factory) {
  const auto binding = std::make_shared<Mailbox::Binding>(caf_system(), loop);
  caf::actor_config config(&binding->unit);
  binding->actor = caf_system().spawn_class<Host, caf::hidden>(config);
  Mailbox mailbox(binding);
  try {
    caf::actor_cast<Host*>(binding->actor)->adopt(factory(mailbox));
  } catch (...) {
    quit_actor(mailbox);
    throw;
  }
  return mailbox;
}

void quit_actor(const Mailbox& actor) {
  actor.send(Quit{});
  actor.binding_->unit.await_done();
}

}  // namespace shardwire

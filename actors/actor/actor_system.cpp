// The only file that uses CAF's API.
#include "actors/actor/actor_system.hpp"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/detail/simple_actor_clock.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <caf/type_erased_tuple.hpp>

#include "proto/failure.hpp"
#include "storage/memory/recycler.hpp"
#include "transport/precedence.hpp"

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
namespace {

// After this many messages, or this long, an actor lets the loop look at its sockets and timers.
constexpr std::size_t messages_per_turn = 16;
constexpr Duration time_per_turn = std::chrono::microseconds(200);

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

/// A message in a mailbox. It never leaves the process, so CAF need not see inside.
class AnyLetter : public caf::mailbox_element {
 public:
  static void* operator new(std::size_t size) { return SmallBlocks::take(size); }
  static void operator delete(void* block, std::size_t size) { SmallBlocks::give(block, size); }

  ~AnyLetter() override {
    if (urgencies_ != nullptr) urgencies_->erase(urgencies_->find(precedence_.priority));
  }

  virtual void hand_to(std::unique_ptr<Actor>& actor) = 0;

  Precedence& precedence() { return precedence_; }
  void rank(const ReturnAddress& from, Urgencies& urgencies) {
    precedence_ = {from.peer, from.stream, from.priority};
    if (from.priority == 0) return;
    urgencies.insert(from.priority);
    urgencies_ = &urgencies;
  }

  caf::type_erased_tuple& content() override { return nothing_; }
  const caf::type_erased_tuple& content() const override { return nothing_; }
  caf::message move_content_to_message() override { return {}; }
  caf::message copy_content_to_message() const override { return {}; }

 private:
  caf::empty_type_erased_tuple nothing_;
  Precedence precedence_;
  Urgencies* urgencies_ = nullptr;
};

struct Quit {};

template <class Message>
class Letter final : public AnyLetter {
 public:
  Letter(Message&& message, Urgencies& urgencies) : message_(std::move(message)) {
    if constexpr (std::is_same_v<Message, Request>) rank(message_.from, urgencies);
  }

  void hand_to(std::unique_ptr<Actor>& actor) override {
    if constexpr (std::is_same_v<Message, Quit>) {
      actor.reset();
    } else {
      try {
        actor->on(message_);
      } catch (const std::exception& error) {
        Stop stop{failure_from(error)};
        actor->on(stop);
      }
    }
  }

 private:
  Message message_;
};

/// Reads its mailbox itself. CAF's loop also matches types and serves its streams' clocks, which
/// takes five times the instructions and is a fifth of a small call.
class CafActor final : public caf::event_based_actor {
 public:
  CafActor(caf::actor_config& config, const Loop& loop, const Urgencies& urgencies)
      : event_based_actor(config), loop_(loop), urgencies_(urgencies) {}

  void adopt(std::unique_ptr<Actor> actor) { actor_ = std::move(actor); }

  resume_result resume(caf::execution_unit* unit, std::size_t most) override {
    Time turn_ends = never;
    for (std::size_t handled = 0; handled < most; ++handled) {
      while (sorted_.empty() && get_normal_queue().empty()) {
        if (mailbox().try_block()) return awaiting_message;
        mailbox().fetch_more();
      }
      if (!urgencies_.empty()) sort_letters();
      if (handled != 0 && must_yield(turn_ends)) break;
      const caf::mailbox_element_ptr letter = take_letter();
      SHARDWIRE_RECEIVED_BY(ctrl());
      if (actor_) opened(letter).hand_to(actor_);
      if (actor_) continue;
      sorted_.clear();
      cleanup({}, unit);
      return done;
    }
    return resume_later;
  }

 private:
  static AnyLetter& opened(const caf::mailbox_element_ptr& letter) {
    return static_cast<AnyLetter&>(*letter);
  }

  void sort_letters() {
    mailbox().fetch_more();
    while (caf::mailbox_element_ptr letter = get_normal_queue().take_front()) {
      SHARDWIRE_RECEIVED_BY(ctrl());
      const Precedence& its = opened(letter).precedence();
      auto place = sorted_.end();
      while (place != sorted_.begin() && opened(*std::prev(place)).precedence().lets_pass(its))
        --place;
      sorted_.insert(place, std::move(letter));
    }
  }

  caf::mailbox_element_ptr take_letter() {
    if (sorted_.empty()) return get_normal_queue().take_front();
    caf::mailbox_element_ptr letter = std::move(sorted_.front());
    sorted_.pop_front();
    return letter;
  }

  // The clock starts at a turn's second message, so that a lone one never reads it.
  bool must_yield(Time& turn_ends) const {
    if (!urgencies_.empty() && *urgencies_.rbegin() > opened(sorted_.front()).precedence().priority)
      return true;
    const Time now = loop_.now();
    turn_ends = std::min(turn_ends, now + time_per_turn);
    return now >= turn_ends;
  }

  const Loop& loop_;
  const Urgencies& urgencies_;
  std::unique_ptr<Actor> actor_;
  std::deque<caf::mailbox_element_ptr> sorted_;  // Out of the mailbox, while any are urgent.
};

}  // namespace

struct Mailbox::Binding {
  Binding(caf::actor_system& system, Loop& loop, Urgencies& its_urgencies)
      : unit(system, loop), urgencies(its_urgencies) {}

  LoopUnit unit;
  Urgencies& urgencies;
  caf::actor actor;
};

template <class Message>
void Mailbox::send(Message&& message) const {
  caf::mailbox_element_ptr letter(
      new Letter<Message>(std::forward<Message>(message), binding_->urgencies));
  SHARDWIRE_SENDING_TO(binding_->actor->ctrl());
  binding_->actor->enqueue(std::move(letter), &binding_->unit);
}

template void Mailbox::send(Request&&) const;
template void Mailbox::send(Reply&&) const;
template void Mailbox::send(PeerLost&&) const;
template void Mailbox::send(LinkChosen&&) const;
template void Mailbox::send(Alarm&&) const;
template void Mailbox::send(ErrandDone&&) const;
template void Mailbox::send(LateAnswer&&) const;
template void Mailbox::send(Submit&&) const;
template void Mailbox::send(Cancel&&) const;
template void Mailbox::send(Abandon&&) const;
template void Mailbox::send(WorkerJoined&&) const;
template void Mailbox::send(NodeAdmitted&&) const;
template void Mailbox::send(NodeGone&&) const;
template void Mailbox::send(LinkChanged&&) const;
template void Mailbox::send(EnterBarrier&&) const;
template void Mailbox::send(Announcement&&) const;
template void Mailbox::send(SurveyWanted&&) const;
template void Mailbox::send(Stop&&) const;

// Never destroyed. CAF's destructor needs every thread that has used the system to let go of a
// thread-local reference, which fails at exit and waits forever for the host's own threads.
static caf::actor_system& caf_system() {
  static auto* config = &(new caf::actor_system_config)->load<Coordinator>();
  static auto* system = new caf::actor_system(*config);
  return *system;
}

Mailbox spawn_actor(Loop& loop, Urgencies& urgencies, const ActorFactory& factory) {
  const auto binding = std::make_shared<Mailbox::Binding>(caf_system(), loop, urgencies);
  caf::actor_config config(&binding->unit);
  binding->actor =
      caf_system().spawn_class<CafActor, caf::hidden + caf::lazy_init>(config, loop, urgencies);
  Mailbox mailbox(binding);
  try {
    caf::actor_cast<CafActor*>(binding->actor)->adopt(factory(mailbox));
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

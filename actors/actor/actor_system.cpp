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

// A send happens before its handling, but ThreadSanitizer cannot see that inside libcaf.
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

/// Runs an actor on its loop, whichever thread sent it a message.
class LoopUnit final : public caf::execution_unit {
 public:
  LoopUnit(caf::actor_system& system, Loop& loop) : execution_unit(&system), loop_(loop) {}

  void exec_later(caf::resumable* job) override {
    loop_.post([this, job] {
      const auto result = job->resume(this, messages_per_turn);
      if (result == caf::resumable::resume_later) return exec_later(job);
      if (result == caf::resumable::done) done_ = true;
      intrusive_ptr_release(job);  // This may destroy the actor and this unit.
    });
  }

  void await_done() {
    loop_.settle([this] { return done_.load(); });
  }

 private:
  Loop& loop_;
  std::atomic<bool> done_ = false;
};

/// Replaces CAF's scheduler, so that CAF starts no threads. Our actors run on their `LoopUnit`s, so
/// this only ever runs CAF's internal actors.
class Coordinator final : public caf::scheduler::abstract_coordinator, caf::execution_unit {
 public:
  explicit Coordinator(caf::actor_system& host)
      : abstract_coordinator(host), execution_unit(&host) {}

  /// The factory that `actor_system_config::load` calls.
  static module* make(caf::actor_system& host, caf::detail::type_list<> /*arguments*/) {
    return new Coordinator(host);
  }

  void start() override {}  // The default would start a thread for printing.
  void stop() override {}
  caf::actor_clock& clock() noexcept override { return clock_; }
  void enqueue(caf::resumable* job) override { exec_later(job); }

  void exec_later(caf::resumable* job) override {
    while (job->resume(this, messages_per_turn) == caf::resumable::resume_later) {
    }
    intrusive_ptr_release(job);
  }

 private:
  caf::detail::simple_actor_clock clock_;  // Never advances, because timers run on the loops.
};

/// A `Submit`, `Request` or `Reply` in a mailbox. CAF sees it as a message with no content.
class AnyHotMessage : public caf::mailbox_element {
 public:
  static void* operator new(std::size_t size) { return SmallBlocks::take(size); }
  static void operator delete(void* block, std::size_t size) { SmallBlocks::give(block, size); }

  /// Null if `element` is an ordinary CAF message.
  static AnyHotMessage* in(caf::mailbox_element& element) {
    return element.content().empty() ? static_cast<AnyHotMessage*>(&element) : nullptr;
  }

  virtual void hand_to(Actor& actor) = 0;
  virtual Precedence precedence() const = 0;

  caf::type_erased_tuple& content() final { return nothing_; }
  const caf::type_erased_tuple& content() const final { return nothing_; }
  caf::message move_content_to_message() final { return {}; }
  caf::message copy_content_to_message() const final { return {}; }

 private:
  caf::empty_type_erased_tuple nothing_;
};

template <class Message>
class HotMessage final : public AnyHotMessage {
 public:
  template <class... Fields>
  explicit HotMessage(QueuedPriorities& priorities, Fields&&... fields)
      : message_{std::forward<Fields>(fields)...},
        priorities_(priorities),
        priority_(precedence().priority) {
    if (priority_ != 0) priorities_.insert(priority_);
  }
  ~HotMessage() override {
    if (priority_ != 0) priorities_.erase(priorities_.find(priority_));
  }

  void hand_to(Actor& actor) override { actor.on(message_); }
  Precedence precedence() const override {
    if constexpr (std::is_same_v<Message, Request>)
      return {message_.from.peer, message_.from.stream, message_.from.priority};
    return {};
  }

 private:
  Message message_;
  QueuedPriorities& priorities_;
  std::uint32_t priority_;
};

/// Reads its mailbox with a loop of its own, which hands hot messages straight to the actor and all
/// others to CAF's behaviour. CAF's own loop takes five times the instructions per message, which
/// is a fifth of a small call, and does not know our priorities.
class CafActor final : public caf::event_based_actor, public Mailbox {
 public:
  CafActor(caf::actor_config& config, Loop* loop, QueuedPriorities* priorities)
      : event_based_actor(config), loop_(*loop), priorities_(*priorities), unit_(system(), *loop) {}

  void adopt(std::unique_ptr<Actor> actor, caf::behavior behavior) {
    actor_ = std::move(actor);
    become(std::move(behavior));
    set_default_handler([](caf::scheduled_actor*, caf::message_view&) -> caf::result<caf::message> {
      throw std::logic_error("an actor got a message that its handle does not list");
    });
  }
  void await_done() { unit_.await_done(); }

  void deliver(Submit&& submit) const override { send_hot<Submit>(std::move(submit.call)); }
  void deliver(const ReturnAddress& from, Frame&& frame,
               std::shared_ptr<const Frame> earlier_reply) const override {
    send_hot<Request>(from, std::move(frame), std::move(earlier_reply));
  }
  void deliver(std::function<void(Reply&)>&& then, Reply::Fate fate, Status&& status, Frame&& frame,
               std::shared_ptr<Frame> request) const override {
    send_hot<Reply>(std::move(then), fate, std::move(status), std::move(frame), std::move(request));
  }
  void deliver(RunTask&& task) const override { send_cold(std::move(task)); }
  void deliver(PeerLost&& lost) const override { send_cold(std::move(lost)); }
  void deliver(LinkChanged&& change) const override { send_cold(std::move(change)); }

  using event_based_actor::enqueue;
  void enqueue(caf::mailbox_element_ptr element, caf::execution_unit* /*unit*/) override {
    SHARDWIRE_SENDING_TO(ctrl());
    event_based_actor::enqueue(std::move(element), &unit_);
  }

  resume_result resume(caf::execution_unit* unit, std::size_t most) override {
    context(unit);
    Time turn_ends = never;
    for (std::size_t handled = 0; handled < most; ++handled) {
      while (sorted_.empty() && get_normal_queue().empty()) {
        if (mailbox().try_block()) return awaiting_message;
        mailbox().fetch_more();
      }
      if (!priorities_.empty()) sort_by_priority();
      if (handled != 0 && must_yield(turn_ends)) break;
      const caf::mailbox_element_ptr element = take_next();
      SHARDWIRE_RECEIVED_BY(ctrl());
      handle(*element);
      if (getf(is_shutting_down_flag) && finalize()) return done;
    }
    return resume_later;
  }

  void on_exit() override {
    actor_.reset();
    sorted_.clear();
  }

 private:
  struct Queued {
    caf::mailbox_element_ptr element;
    Precedence precedence;
  };

  template <class Message, class... Fields>
  void send_hot(Fields&&... fields) const {
    self_->enqueue(caf::mailbox_element_ptr(
                       new HotMessage<Message>(priorities_, std::forward<Fields>(fields)...)),
                   nullptr);
  }
  template <class Message>
  void send_cold(Message&& message) const {
    self_->eq_impl(caf::make_message_id(), nullptr, nullptr,
                   InProcess<Message>{std::forward<Message>(message)});
  }

  void handle(caf::mailbox_element& element) {
    // If the actor's constructor threw, only the message to exit is handled.
    if (!actor_ && !element.content().match_elements<caf::exit_msg>()) return;
    try {
      if (AnyHotMessage* hot = AnyHotMessage::in(element)) {
        hot->hand_to(*actor_);
      } else {
        consume(element);
      }
      if (actor_) actor_->advance();
    } catch (const std::exception& error) {
      Stop stop{failure_from(error)};
      actor_->on(stop);
      actor_->advance();
    }
  }

  void sort_by_priority() {
    mailbox().fetch_more();
    while (caf::mailbox_element_ptr element = get_normal_queue().take_front()) {
      SHARDWIRE_RECEIVED_BY(ctrl());
      const AnyHotMessage* hot = AnyHotMessage::in(*element);
      const Precedence precedence = hot != nullptr ? hot->precedence() : Precedence();
      auto it = sorted_.end();
      while (it != sorted_.begin() && std::prev(it)->precedence.lets_pass(precedence)) --it;
      sorted_.insert(it, {std::move(element), precedence});
    }
  }

  caf::mailbox_element_ptr take_next() {
    if (sorted_.empty()) return get_normal_queue().take_front();
    caf::mailbox_element_ptr element = std::move(sorted_.front().element);
    sorted_.pop_front();
    return element;
  }

  // Yields to another actor with a more urgent request, or when the turn is over. Timing starts at
  // a turn's second message, so that a single message never reads the clock.
  bool must_yield(Time& turn_ends) const {
    if (!priorities_.empty() && *priorities_.rbegin() > sorted_.front().precedence.priority)
      return true;
    const Time now = loop_.now();
    turn_ends = std::min(turn_ends, now + time_per_turn);
    return now >= turn_ends;
  }

  CafActor* self_ = this;  // Sending is const for a `Mailbox`, but not for CAF.
  const Loop& loop_;
  QueuedPriorities& priorities_;
  LoopUnit unit_;
  std::unique_ptr<Actor> actor_;
  std::deque<Queued> sorted_;  // Messages taken out of the mailbox while any has a priority.
};

// Never destroyed. CAF's destructor needs every thread that has used the system to drop a
// thread-local reference, which fails at exit and waits forever for the program's own threads.
caf::actor_system& caf_system() {
  static auto* config = &(new caf::actor_system_config)->load<Coordinator>();
  static auto* system = new caf::actor_system(*config);
  return *system;
}

CafActor& implementation_of(const caf::actor& actor) { return *caf::actor_cast<CafActor*>(actor); }

}  // namespace

ActorHost::ActorHost(Loop& loop, QueuedPriorities& priorities)
    : actor_(caf_system().spawn<CafActor, caf::hidden + caf::lazy_init>(&loop, &priorities)) {}

const Mailbox& ActorHost::mailbox() const { return implementation_of(actor_); }

void ActorHost::adopt(std::unique_ptr<Actor> actor, caf::behavior behavior) const {
  implementation_of(actor_).adopt(std::move(actor), std::move(behavior));
}

void ActorHost::quit() const {
  caf::anon_send_exit(actor_, caf::exit_reason::user_shutdown);
  implementation_of(actor_).await_done();
}

}  // namespace shardwire

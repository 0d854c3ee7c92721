#pragma once

#include <shardwire/settings.hpp>

#include "actors/actor/log.hpp"
#include "actors/actor/messages.hpp"
#include "actors/actor/platform.hpp"

namespace shardwire {

/// An actor's address. Any thread may send to it. Messages to an actor that has quit are dropped.
class Mailbox final : public Recipient {
 public:
  struct Binding;

  explicit Mailbox(std::shared_ptr<Binding> binding) : binding_(std::move(binding)) {}

  /// For any message that `Actor` has an `on` for.
  template <class Message>
  void send(Message&& message) const;

  void deliver(Request&& request) const override { send(std::move(request)); }
  void deliver(Reply&& reply) const override { send(std::move(reply)); }
  void deliver(PeerLost&& lost) const override { send(std::move(lost)); }
  void deliver(LinkChosen&& choice) const override { send(std::move(choice)); }
  void deliver(LinkChanged&& change) const override { send(std::move(change)); }

 private:
  friend void quit_actor(const Mailbox& actor);

  std::shared_ptr<Binding> binding_;
};

/// All that an actor knows of the world.
struct Context {
  Loop& loop;
  const Platform& platform;
  const Settings& settings;  ///< Resolved.
  const Log& log;
  Mailbox self;
};

/// The state and behaviour of a CAF actor that is pinned to one loop. An actor overrides `on` for
/// the messages that it answers. If one throws, the actor gets `Stop` with the reason.
class Actor {
 public:
  Actor(const Actor&) = delete;
  Actor& operator=(const Actor&) = delete;
  virtual ~Actor() = default;

  virtual void on(Stop& stop) = 0;
  virtual void on(Request& /*request*/) {}
  virtual void on(Reply& /*reply*/) {}
  virtual void on(PeerLost& /*lost*/) {}
  virtual void on(LinkChosen& /*choice*/) {}
  virtual void on(LinkChanged& /*change*/) {}
  virtual void on(Alarm& /*alarm*/) {}
  virtual void on(ErrandDone& /*done*/) {}
  virtual void on(LateAnswer& /*answer*/) {}
  virtual void on(Submit& /*submit*/) {}
  virtual void on(Cancel& /*cancel*/) {}
  virtual void on(Abandon& /*abandon*/) {}
  virtual void on(WorkerJoined& /*joined*/) {}
  virtual void on(NodeAdmitted& /*admitted*/) {}
  virtual void on(NodeGone& /*gone*/) {}
  virtual void on(EnterBarrier& /*entry*/) {}
  virtual void on(Announcement& /*announcement*/) {}
  virtual void on(SurveyWanted& /*wanted*/) {}

 protected:
  explicit Actor(Context context) : context_(std::move(context)) {}

  const Context& context() const { return context_; }
  Loop& loop() const { return context_.loop; }
  const Settings& settings() const { return context_.settings; }
  const Log& log() const { return context_.log; }
  const Mailbox& self() const { return context_.self; }

  /// An alarm may still be in the mailbox when its timer is destroyed.
  Timer alarm_at(Time time, std::uint64_t id) const {
    return loop().at(time, [this, id] { self().send(Alarm{id}); });
  }

 private:
  Context context_;
};

}  // namespace shardwire

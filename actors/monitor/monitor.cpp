#include "actors/monitor/monitor.hpp"

#include <google/protobuf/stubs/strutil.h>

#include "actors/protocol/streams.hpp"

namespace shardwire {

std::string printable(std::string_view text) {
  // fmt escapes different invalid UTF-8 bytes alike, which would merge two tables' metrics.
  if (!google::protobuf::internal::IsStructurallyValidUTF8(text.data(),
                                                           static_cast<int>(text.size())))
    return google::protobuf::CEscape(std::string(text));
  const std::string quoted = fmt::format("{:?}", text);
  return quoted.substr(1, quoted.size() - 2);
}

NodeMetrics metrics_of(std::initializer_list<const Endpoint*> endpoints) {
  Backlog backlog{.end_stream = stream_of_sequence(0)};  // Leaves out collectives.
  for (const Endpoint* endpoint : endpoints) endpoint->add_to(backlog);
  NodeMetrics metrics;
  metrics.set_waiting(backlog.waiting);
  metrics.set_under_way(backlog.under_way);
  metrics.set_unanswered(backlog.unanswered);
  return metrics;
}

Monitor::Monitor(Loop& loop, const Log& log, const detail::Additions& extensions, Role role)
    : loop_(loop), log_(log) {
  for (const detail::Additions::Hook& hook : extensions.hooks) {
    if (hook.role != role) continue;
    hooks_.push_back(hook);
    kinds_ |= 1U << hook.kind;
  }
}

void Monitor::finish() {
  if (!actor_ || is_finishing_) return;
  loop_.run([this] { is_finishing_ = true; });  // On the loop, so that received events go first.
  const auto caught_up = [this] { return backlog_ == 0; };
  loop_.run_until(caught_up, loop_.now() + std::chrono::seconds(1));
  is_out_of_time_ = true;
  loop_.run_until(caught_up, never);
}

EventKinds Monitor::listen_on(Endpoint& endpoint) const {
  if (actor_) endpoint.route(event_stream, actor_->recipient());
  return kinds_;
}

bool Monitor::admit() {
  if (is_finishing_) return false;
  if (backlog_ >= max_backlog) {
    ++dropped_;
    return false;
  }
  ++backlog_;
  return true;
}

void Monitor::publish(Event event) {
  if (wants(event.index()) && admit()) actor_->send(RunHooks{std::move(event)});
}

void Monitor::note(const LinkChanged& change) {
  using State = LinkChanged::State;
  retries_ += change.resent;
  if (change.state == State::up) return publish(LinkUp{change.name});
  if (change.state == State::silent) return;
  if (change.state == State::unreachable || change.state == State::reachable)
    return note_reachability(change);
  if (change.cause.code() == Code::out_of_memory)
    log_.warn("the link to {} broke: {}", change.name, change.cause.message());
  ++broken_links_;
  publish(LinkDown{change.name, change.cause});
}

void Monitor::note_reachability(const LinkChanged& change) {
  const std::scoped_lock lock(unreachable_mutex_);
  if (change.state == LinkChanged::State::unreachable) {
    log_.warn("{}, so it is dialed again", change.cause.message());
    unreachable_.insert(change.name);
  } else {
    if (change.cause.ok()) log_.warn("{} answers again", change.name);
    unreachable_.extract(change.name);
  }
}

void Monitor::add_to(NodeMetrics& metrics) const {
  metrics.set_retries(retries_);
  metrics.set_broken_links(broken_links_);
  metrics.set_dropped_events(dropped_);
  const std::scoped_lock lock(unreachable_mutex_);
  for (const std::string& peer : unreachable_) metrics.add_unreachable(printable(peer));
}

}  // namespace shardwire

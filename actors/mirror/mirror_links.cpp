#include "actors/mirror/mirror_links.hpp"

#include "actors/actor/addresses.hpp"
#include "actors/config/user_token.hpp"
#include "actors/protocol/mirror_requests.hpp"
#include "actors/protocol/revisions.hpp"

namespace shardwire {
namespace {

constexpr Duration mirror_request_time = std::chrono::seconds(5);

std::string token_of_mirror(const Settings& settings) {
  const std::vector<std::string> tokens = tokens_in(settings);
  return tokens.empty() ? "" : tokens.front();
}

}  // namespace

MirrorLinks::MirrorLinks(const Context& context, Address scheduler)
    : context_(context),
      scheduler_address_(std::move(scheduler)),
      endpoint_(context.loop, token_of_mirror(context.settings), context.self) {
  endpoint_.dial_as_mirror();
}

bool MirrorLinks::is_usable(PeerId peer) const {
  const PeerInfo info = endpoint_.describe(peer);
  return !info.name.empty() && !info.has_ended;
}

void MirrorLinks::ask_scheduler(wire::Header request, Then then) {
  if (!is_usable(scheduler_))
    scheduler_ =
        endpoint_.connect(scheduler_address_, "the scheduler", Channel::DialPolicy::listener_is_up);
  const auto on_reply = [this, request, peer = scheduler_, may_retry = may_try_user_token_,
                         then = std::move(then)](Reply& reply) {
    if (const auto token =
            may_retry ? fallback_token(context_.settings, reply.status) : std::nullopt) {
      may_try_user_token_ = false;
      endpoint_.change_token(*token);
      return ask_scheduler(request, then);
    }
    const Status fit = reply.fate == Reply::Fate::answered && is_usable(peer)
                           ? check_is_up_to_date(endpoint_.describe(peer))
                           : Status();
    Reply refusal{nullptr, Reply::Fate::unsent, fit};
    then(fit.ok() ? reply : refusal);
  };
  send(scheduler_, std::move(request), on_reply);
}

void MirrorLinks::ask_shard(const wire::Roster::Shard& host, wire::Header request, Then then) {
  ShardLink& link = shards_[{host.server(), host.index()}];
  if (link.server_id != host.server_id() || !is_usable(link.peer)) {
    endpoint_.expel(link.peer, {Code::unreachable, "it has been replaced"});
    const Result<PeerId> peer = connect_to_shard(endpoint_, host, context_);
    if (!peer.ok()) return context_.then(std::move(then)).fail(Reply::Fate::unsent, peer.status());
    link = {peer.value(), host.server_id()};
  }
  send(link.peer, std::move(request), std::move(then));
}

void MirrorLinks::send(PeerId peer, wire::Header request, Then then) {
  const auto on_reply = [this, peer, then = std::move(then)](Reply& reply) {
    if (reply.fate != Reply::Fate::answered) endpoint_.expel(peer, reply.status);
    then(reply);
  };
  Frame frame{std::move(request)};
  if (frame.header.has_follow() && endpoint_.describe(peer).sharing == Sharing::mapped)
    frame.loan = pool_.take(change_batch_bytes(context_.settings));
  endpoint_.request(peer, {.frame = std::move(frame),
                           .deadline = context_.loop.now() + mirror_request_time,
                           .then = context_.then(on_reply)});
}

}  // namespace shardwire

#include "transport/delivery/endpoint.hpp"

#include <algorithm>

#include "proto/failure.hpp"
#include "transport/delivery/durable_links.hpp"
#include "transport/delivery/peer.hpp"

namespace shardwire {
namespace {

Status no_broker(const Address& address) {
  return failure(Code::invalid_argument, "there is no transport called {:?}", address.scheme);
}

Status declared_dead() {
  return {Code::refused, "this worker was declared dead, or a new team has replaced its team"};
}

}  // namespace

/// An accepted link whose handshake has not yet said which peer it belongs to.
class Endpoint::PendingHandshake final : Connection::Owner {
 public:
  PendingHandshake(Endpoint& endpoint, std::uint64_t id, std::shared_ptr<Link> link)
      : endpoint_(endpoint),
        id_(id),
        connection_(std::make_unique<Connection>(
            endpoint.loop_, std::move(link),
            Handshake(Handshake::Side::listener, endpoint.credentials_, endpoint.loop_, false),
            static_cast<Connection::Owner&>(*this))) {}

 private:
  Status admit(const wire::Hello& hello) override {
    if (hello.expected_server() != 0 && hello.expected_server() != endpoint_.server_id_)
      return {Code::not_found, "another server has taken its address"};
    if (hello.is_mirror()) return admit_mirror();
    // A link with the read-only key admits no member, since it could be relaying a member's proof.
    if (connection_->link()->origin().is_read_only) return read_only_refusal();
    if (hello.job() == 0) return admit_peer(hello);
    if (endpoint_.durable_ == nullptr) return {Code::conflict, "it has no state folder"};
    if (Status fit = endpoint_.durable_->check(hello); !fit.ok()) return fit;
    const Status status = admit_peer(hello);
    return status.ok() ? status : Status(final_refusal, status.message());
  }

  Status admit_mirror() const {
    if (endpoint_.mirror_may_ask_ == nullptr) return {Code::refused, "it serves no mirrors"};
    if (endpoint_.mirrors_.size() < max_accepted_peers) return {};
    return failure(Code::refused, "it has reached its limit of {} links", max_accepted_peers);
  }

  Status admit_peer(const wire::Hello& hello) const {
    if (endpoint_.accepted_.contains(hello.incarnation())) return {};
    if (endpoint_.fenced_.contains(hello.incarnation())) return declared_dead();
    // A dialer that has heard of no decision has got nothing from us, and so can start afresh.
    if (endpoint_.durable_ != nullptr ? hello.job() != 0 : hello.resumes())
      return {Code::refused, "it has restarted, or this node was declared dead and must exit"};
    if (endpoint_.accepted_.size() < max_accepted_peers) return {};
    return failure(Code::refused, "it has reached its limit of {} links", max_accepted_peers);
  }

  void on_up() override {
    Peer& peer = *endpoint_.find(peer_for(connection_->peer_hello()));
    peer.channel().adopt(std::move(connection_));
    leave();
  }

  // A mirror's incarnation is ignored, or it could take over a member's peer by giving the same.
  PeerId peer_for(const wire::Hello& hello) {
    if (hello.is_mirror())
      return *endpoint_.mirrors_.insert(endpoint_.add_peer("a mirror", std::nullopt)).first;
    PeerId& peer = endpoint_.accepted_[hello.incarnation()];
    if (peer == 0) peer = endpoint_.add_peer("a peer", hello.incarnation());
    return peer;
  }

  void on_frame(Frame&& /*frame*/) override {}
  void on_broken(const Status& /*cause*/) override { leave(); }
  void leave() { endpoint_.handshakes_.erase(endpoint_.handshakes_.find(id_)); }

  Endpoint& endpoint_;
  std::uint64_t id_;
  std::unique_ptr<Connection> connection_;
};

Endpoint::Endpoint(Loop& loop, std::string token, const Recipient& recipient,
                   std::optional<std::uint64_t> incarnation)
    : loop_(loop),
      credentials_{incarnation ? *incarnation : loop.random(), std::move(token)},
      recipient_(&recipient) {}

Endpoint::~Endpoint() = default;

void Endpoint::redial_stalled_links(Duration limit, Condition expects_requests) {
  stall_limit_ = limit;
  expects_requests_ = std::move(expects_requests);
  if (limit != Duration::zero()) check_progress();
}

void Endpoint::check_progress() {
  const bool expects_requests = expects_requests_ && expects_requests_();
  for (const auto& [id, peer] : peers_) peer->check_progress(stall_limit_, expects_requests);
  next_progress_check_ =
      loop_.at(loop_.now() + (stall_limit_ / checks_per_stall_limit), [this] { check_progress(); });
}

void Endpoint::admit_mirrors(std::string read_token, bool (*may_ask)(const wire::Header&)) {
  credentials_.read_token = std::move(read_token);
  mirror_may_ask_ = may_ask;
}

bool Endpoint::change_token(const std::string& token) {
  if (std::exchange(credentials_.token, token) == token) return false;
  handshakes_.clear();
  const Status cause(Code::refused, "it lacks the job's token");
  while (!accepted_.empty()) expel(accepted_.begin()->second, cause);
  while (!mirrors_.empty()) expel(*mirrors_.begin(), cause);
  return true;
}

Result<Address> Endpoint::listen(const Address& address, Broker::Reach reach) {
  const auto accept = [this](std::shared_ptr<Link> link) {
    // Close the oldest. A real node dials again, so a flood of silent links cannot keep it out.
    if (handshakes_.size() == max_pending_handshakes) handshakes_.erase(handshakes_.begin());
    const std::uint64_t id = ++last_id_;
    handshakes_[id] = std::make_unique<PendingHandshake>(*this, id, std::move(link));
  };
  Broker* broker = loop_.find_broker(address.scheme);
  auto listener = broker == nullptr ? no_broker(address) : broker->listen(address, reach, accept);
  if (!listener.ok()) return within("cannot listen on " + to_string(address), listener.status());
  return listeners_.emplace_back(std::move(listener).value())->address();
}

PeerId Endpoint::connect(const Address& address, const std::string& name,
                         Channel::DialPolicy policy) {
  return connect(std::vector{Route{address}}, name, policy);
}

PeerId Endpoint::connect(std::vector<Route> routes, const std::string& name,
                         Channel::DialPolicy policy, std::uint64_t expected_server) {
  const Address& furthest =
      std::ranges::find_if(routes.rbegin(), routes.rend(), &Status::ok, &Route::failure)->address;
  const PeerId peer = add_peer(fmt::format("{} at {}", name, to_string(furthest)), std::nullopt);
  if (loop_.find_broker(furthest.scheme) != nullptr) {
    find(peer)->channel().dial(std::move(routes), policy, expected_server);
  } else {
    find(peer)->end(no_broker(furthest), {});
  }
  return peer;
}

void Endpoint::rename(PeerId peer, std::string name) {
  if (Peer* found = find(peer)) found->rename(std::move(name));
}

PeerInfo Endpoint::describe(PeerId peer) const {
  Peer* found = find(peer);
  if (found == nullptr) return {};
  return {found->name(),
          found->incarnation().value_or(0),
          found->channel().origin(),
          found->channel().sharing(),
          found->channel().silence_limit(),
          found->channel().peer_revision(),
          found->has_ended()};
}

bool Endpoint::awaits_reconnect() const {
  return std::ranges::any_of(accepted_, [this](const auto& entry) {
    return find(entry.second)->channel().link() == nullptr;
  });
}

void Endpoint::add_to(Backlog& backlog) const {
  for (const auto& [id, peer] : peers_) peer->add_to(backlog);
}

Ticket Endpoint::request(PeerId peer, Outgoing&& request) {
  if (Peer* found = find(peer)) return {this, peer, found->request(std::move(request))};
  request.then.fail(Reply::Fate::unsent, {Code::unreachable, "the peer is gone"});
  return {this};
}

void Endpoint::post(PeerId peer, std::uint64_t stream, wire::Header header) {
  header.set_stream(stream);
  header.set_is_post(true);
  request(peer, {{std::move(header)}});
}

bool Endpoint::withdraw(PeerId peer, std::uint64_t number) {
  Peer* found = find(peer);
  return found == nullptr || found->withdraw(number);
}

void Endpoint::revoke_loan(PeerId peer, std::uint64_t number) {
  if (Peer* found = find(peer)) found->revoke_loan(number);
}

Link* Endpoint::link_to(PeerId peer) const {
  Peer* found = find(peer);
  return found == nullptr ? nullptr : found->channel().link();
}

void Endpoint::expect(PeerId peer, std::uint64_t landing, MutableBytes buffer) {
  if (Link* link = link_to(peer)) link->lend(landing, std::move(buffer));
}

void Endpoint::stop_expecting(PeerId peer, std::uint64_t landing) {
  if (Link* link = link_to(peer)) link->revoke(landing);
}

void Endpoint::reply(const ReturnAddress& to, Frame&& frame) {
  if (Peer* peer = find(to.peer)) peer->reply(to, std::move(frame));
}

void Endpoint::reply(const ReturnAddress& to, const Status& status) {
  Frame frame;
  if (!status.ok()) *frame.header.mutable_failure() = to_wire(status);
  reply(to, std::move(frame));
}

void Endpoint::expel(PeerId peer, const Status& cause) {
  if (Peer* found = find(peer)) {
    found->end(cause, {Code::refused, "the job goes on without this link: " + cause.message()});
    forget_if_unneeded(peer);
  }
}

bool Endpoint::has_room_for_reply(const ReturnAddress& to) const {
  const Peer* peer = find(to.peer);
  return peer == nullptr || peer->has_room_for_reply(to.stream);
}

void Endpoint::when_room_for_reply(const ReturnAddress& to, Task task) {
  find(to.peer)->when_room_for_reply(to.stream, std::move(task));
}

void Endpoint::fence(std::uint64_t incarnation) {
  fenced_.add(incarnation);
  if (const auto found = accepted_.find(incarnation); found != accepted_.end())
    expel(found->second, declared_dead());
}

void Endpoint::close(const Status& cause, const Status& goodbye) {
  listeners_.clear();
  handshakes_.clear();
  next_progress_check_ = {};
  for (const auto& [id, peer] : peers_) peer->end(cause, goodbye);
}

Peer* Endpoint::find(PeerId peer) const {
  const auto found = peers_.find(peer);
  return found == peers_.end() ? nullptr : found->second.get();
}

PeerId Endpoint::add_peer(std::string name, std::optional<std::uint64_t> incarnation) {
  const PeerId id = ++last_id_;
  peers_[id] = std::make_unique<Peer>(*this, id, std::move(name), incarnation);
  return id;
}

// A peer that we dialed is kept, so that later requests to it fail with the original cause.
void Endpoint::forget_if_unneeded(PeerId peer) {
  if (credentials_.is_mirror || mirrors_.erase(peer) != 0) {
    peers_.erase(peer);
  } else if (const auto incarnation = find(peer)->incarnation()) {
    accepted_.erase(*incarnation);
    peers_.erase(peer);
    if (durable_ != nullptr) durable_->note_change(peer, true);  // Its `PeerLost` comes first.
  }
}

const Recipient& Endpoint::recipient_of(std::uint64_t stream) const {
  const auto route = routes_.find(stream);
  return route == routes_.end() ? *recipient_ : *route->second;
}

}  // namespace shardwire

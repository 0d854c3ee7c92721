#include "transport/delivery/endpoint.hpp"

#include "proto/failure.hpp"
#include "transport/delivery/peer.hpp"

namespace shardwire {
namespace {

Status no_broker(const Address& address) {
  return failure(Code::invalid_argument, "there is no transport called {:?}", address.scheme);
}

}  // namespace

Endpoint::Endpoint(Loop& loop, std::string token, const Recipient& recipient)
    : loop_(loop), credentials_{loop.random(), std::move(token)}, recipient_(recipient) {}

Endpoint::~Endpoint() = default;

Result<Address> Endpoint::listen(const Address& address, Broker::Reach reach) {
  Broker* broker = loop_.find_broker(address.scheme);
  auto listener = broker == nullptr
                      ? no_broker(address)
                      : broker->listen(address, reach, [this](std::shared_ptr<Link> link) {
                          add_peer("a peer").accept(std::move(link));
                        });
  if (!listener.ok()) return within("cannot listen on " + to_string(address), listener.status());
  listener_ = std::move(listener).value();
  return listener_->address();
}

PeerId Endpoint::connect(const Address& address, const std::string& name, Connection::Retry retry) {
  Peer& peer = add_peer(fmt::format("{} at {}", name, to_string(address)));
  if (Broker* broker = loop_.find_broker(address.scheme)) {
    peer.dial(*broker, address, retry);
  } else {
    peer.end(no_broker(address));
  }
  return last_peer_;
}

void Endpoint::rename(PeerId peer, std::string name) {
  if (Peer* found = find(peer)) found->rename(std::move(name));
}

std::string Endpoint::name_of(PeerId peer) const {
  const Peer* found = find(peer);
  return found != nullptr ? found->name() : "";
}

std::string Endpoint::remote_host(PeerId peer) const {
  const Peer* found = find(peer);
  return found != nullptr && found->link() != nullptr ? found->link()->remote_host() : "";
}

Ticket Endpoint::request(PeerId peer, Outgoing&& request) {
  if (Peer* found = find(peer)) return {peer, found->request(std::move(request))};
  recipient_.deliver(
      Reply{request.tag, Reply::Fate::unsent, {Code::unreachable, "the peer is gone"}, {}});
  return {};
}

bool Endpoint::withdraw(Ticket ticket) {
  Peer* peer = find(ticket.peer);
  return peer == nullptr || peer->withdraw(ticket.number);
}

void Endpoint::revoke_loan(Ticket ticket) {
  if (Peer* peer = find(ticket.peer)) peer->revoke_loan(ticket.number);
}

void Endpoint::reply(const ReturnAddress& to, Frame&& frame) {
  if (Peer* peer = find(to.peer)) peer->reply(to, std::move(frame));
}

void Endpoint::reply(const ReturnAddress& to, const Status& status) {
  Frame frame;
  if (!status.ok()) *frame.header.mutable_failure() = to_wire(status);
  reply(to, std::move(frame));
}

void Endpoint::close(const Status& cause) {
  listener_.reset();
  for (const auto& [id, peer] : peers_) peer->end(cause);
}

Peer* Endpoint::find(PeerId peer) const {
  const auto found = peers_.find(peer);
  return found == peers_.end() ? nullptr : found->second.get();
}

Peer& Endpoint::add_peer(std::string name) {
  const PeerId id = ++last_peer_;
  return *(peers_[id] = std::make_unique<Peer>(*this, id, std::move(name)));
}

const Recipient& Endpoint::recipient_of(std::uint64_t stream) const {
  const auto route = routes_.find(stream);
  return route == routes_.end() ? recipient_ : *route->second;
}

}  // namespace shardwire

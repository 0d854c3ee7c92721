#include "transport/delivery/durable_links.hpp"

#include "transport/delivery/peer.hpp"

namespace shardwire {

DurableLinks::DurableLinks(Endpoint& endpoint, std::uint64_t job, stored::Runs runs,
                           std::set<std::uint64_t> volatile_streams, Owner& owner)
    : endpoint_(endpoint),
      owner_(owner),
      volatile_streams_(std::move(volatile_streams)),
      runs_(std::move(runs)),
      first_number_(runs_.runs().rbegin()->first()) {
  endpoint_.durable_ = this;
  endpoint_.credentials_.job = job;
  endpoint_.last_id_ = first_number_;
}

void DurableLinks::restore(const stored::Peer& stored) {
  endpoint_.accepted_[stored.incarnation()] = stored.id();
  Peer& peer = *(endpoint_.peers_[stored.id()] = std::make_unique<Peer>(
                     endpoint_, stored.id(), stored.name(), stored.incarnation()));
  peer.is_restored_ = true;
  peer.decision_ = stored.decision();
  peer.channel().expect_revision(stored.revision());
  peer.skip_earlier_sequences();
  for (const auto& [stream, last] : stored.last_sent()) peer.sending_[stream].last_sent = last;
  for (const wire::Header& request : stored.requests()) {
    const std::uint64_t number = ++peer.last_number_;
    Peer::Pending& pending = peer.pending_.try_emplace(number, Outgoing{{request}}).first->second;
    SendingEnd& stream = peer.sending_end(request.stream());
    pending.sent = request.sequence() != 0;
    if (pending.sent) {
      stream.under_way.emplace(request.sequence(), number);
      stream.credit_used += pending.cost;
    } else {
      stream.waiting.insert(number);
    }
  }
  for (const wire::Header& reply : stored.replies()) {
    peer.receiving_[reply.stream()].expect_repeat(reply.sequence());
    peer.receiving_[reply.stream()].keep({reply});
  }
}

void DurableLinks::resume(const ReturnAddress& request) {
  if (Peer* peer = endpoint_.find(request.peer))
    peer->receiving_[request.stream].expect_repeat(request.sequence);
}

stored::Peer DurableLinks::describe(Peer& peer) const {
  stored::Peer stored;
  stored.set_id(peer.id_);
  stored.set_incarnation(peer.incarnation().value_or(0));
  stored.set_name(peer.name());
  stored.set_revision(peer.channel().peer_revision());
  stored.set_decision(peer.decision_);
  for (const auto& [id, stream] : peer.sending_) {
    if (is_stored(id)) (*stored.mutable_last_sent())[id] = stream.last_sent;
  }
  for (const auto& [number, pending] : peer.pending_) {
    const wire::Header& request = pending.request.frame.header;
    if (is_stored(request.stream())) *stored.add_requests() = request;
  }
  for (const auto& [id, stream] : peer.receiving_) {
    stream.for_each_answer([&](const ReceivingEnd::Answer& answer) {
      if (!answer.had_rows && answer.reply.payload_bytes() == 0)
        *stored.add_replies() = answer.reply.header;
    });
  }
  return stored;
}

bool DurableLinks::was_made(std::uint64_t decision) const {
  return decision < runs_.runs(0).first() ||
         std::ranges::any_of(
             runs_.runs(),
             [&](const stored::Runs::Run& run) {
               return decision >= run.first() &&
                      decision <= (run.last() != 0 ? run.last() : decision_);
             });
}

Status DurableLinks::check(const wire::Hello& hello) {
  const bool is_of_this_job = hello.job() == endpoint_.credentials_.job;
  const auto known = endpoint_.accepted_.find(hello.incarnation());
  const std::uint64_t heard = hello.decision();
  // A node that we do not know has either been removed, or came later than our state says.
  const bool has_heard_more = known != endpoint_.accepted_.end()
                                  ? heard > endpoint_.find(known->second)->decision_
                                  : !was_made(heard);
  if (is_of_this_job && !has_heard_more) return {};
  Status cause(Code::conflict, is_of_this_job
                                   ? "its state is older than what the job's nodes have heard"
                                   : "its state is empty or another job's");
  owner_.on_unknown_peer(cause, is_of_this_job);
  return cause;
}

void DurableLinks::note_change(PeerId peer, bool covers_new_mail) {
  changed_.insert(peer);
  owner_.on_change(covers_new_mail);
}

void DurableLinks::hold(const Peer& peer, const Frame& frame) {
  held_.push_back({peer.id_, peer.links_, frame});
  owner_.on_change(false);
}

DurableLinks::Batch DurableLinks::take_batch() {
  Batch batch{changed_.empty() ? decision_ : ++decision_, {}, held_.size()};
  for (const PeerId id : std::exchange(changed_, {})) {
    Peer* peer = endpoint_.find(id);
    if (peer != nullptr && peer->channel().link() != nullptr) peer->decision_ = decision_;
    batch.peers[id] = peer == nullptr ? std::nullopt : std::optional(describe(*peer));
  }
  return batch;
}

// A frame for a link that has broken since is dropped. The next link gets its own copy.
void DurableLinks::release(const Batch& batch) {
  std::set<PeerId> told;
  for (std::size_t i = 0; i < batch.frames; ++i, held_.pop_front()) {
    const Held& held = held_.front();
    Peer* peer = endpoint_.find(held.peer);
    if (peer == nullptr || peer->links_ != held.link || peer->channel().link() == nullptr) continue;
    if (told.insert(held.peer).second) {
      Frame notice;
      notice.header.mutable_heartbeat()->set_decision(peer->decision_);
      peer->channel().link()->send(notice);
    }
    peer->channel().link()->send(held.frame);
  }
}

}  // namespace shardwire

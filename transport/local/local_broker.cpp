#include "transport/local/local_broker.hpp"

#include <algorithm>

#include "storage/memory/recycler.hpp"
#include "transport/loans.hpp"

namespace shardwire {
namespace {

/// One end of a link. It reaches the other end only through tasks on that end's loop.
class LocalLink final : public Link, public std::enable_shared_from_this<LocalLink> {
 public:
  LocalLink(Loop& loop, Address address) : loop_(loop), address_(std::move(address)) {}

  void dial(const std::optional<InProcessListeners::Binding>& binding) {
    if (!binding) {
      loop_.post(
          [self = shared_from_this()] { self->fail({Code::not_found, "Connection refused"}); });
      return;
    }
    peer_ = std::make_shared<LocalLink>(*binding->loop, address_);
    peer_->peer_ = shared_from_this();
    binding->loop->post([peer = peer_, listener = binding->accept] {
      if (const auto accept = listener.lock()) {
        (*accept)(peer);
      } else {
        peer->close();
      }
    });
  }

  void start(Observer& observer) override { observer_ = &observer; }
  void trust() override { trusted_ = true; }
  void lend(std::uint64_t loan, MutableBytes buffer) override {
    loans_.lend(loan, std::move(buffer));
  }
  void revoke(std::uint64_t loan) override { loans_.revoke(loan); }
  Origin origin() const override { return {address_.host, false}; }

  void send(const Frame& frame) override {
    if (!peer_) return;
    auto sent = make_recycled<Frame>();
    sent->header.MergeFrom(frame.header);
    sent->parts = frame.parts;
    if (&peer_->loop_ != &loop_) {
      // Copy borrowed parts, because their owner could not take them back from another thread.
      for (const Bytes& part : sent->parts) part.detach();
    } else if (!frame.header.is_reply()) {
      sent->loan = loans_.find(frame.header.loan());
    }
    peer_->loop_.post(
        [peer = peer_, sent = std::move(sent)]() { peer->receive(std::move(*sent)); });
  }

  void close() override {
    observer_ = nullptr;
    loans_.revoke_all();
    if (const std::shared_ptr<LocalLink> peer = std::exchange(peer_, nullptr)) {
      peer->loop_.post([peer] {
        peer->peer_ = nullptr;
        peer->fail({Code::unreachable, "it closed the connection"});
      });
    }
  }

 private:
  void receive(Frame&& frame) {
    if (observer_ == nullptr) return;
    if (!trusted_ && frame.payload_bytes() != 0)
      return fail({Code::protocol_error, "it sent rows before the handshake"});
    Bytes& first = frame.parts[0];
    if (MutableBytes landing = loans_.landing(frame.header, first.size()); !landing.empty()) {
      if (landing.data() != first.data()) std::ranges::copy(first.span(), landing.data());
      first = std::move(landing);
    }
    loans_.end_loan_of(frame.header);
    observer_->on_frame(std::move(frame));
  }

  void fail(const Status& cause) {
    Observer* observer = observer_;
    close();
    if (observer != nullptr) observer->on_broken(cause);
  }

  Loop& loop_;
  Address address_;
  Observer* observer_ = nullptr;
  bool trusted_ = false;
  std::shared_ptr<LocalLink> peer_;
  Loans loans_;
};

}  // namespace

std::unique_ptr<Broker> make_local_broker(Loop& loop,
                                          const std::shared_ptr<InProcessListeners>& listeners) {
  return listeners->make_broker(loop, [&loop, listeners](const Address& address) {
    auto link = std::make_shared<LocalLink>(loop, address);
    link->dial(listeners->find(address));
    return link;
  });
}

}  // namespace shardwire

#pragma once

#include <shardwire/testing/conformance.hpp>

#include <atomic>

namespace shardwire {

/// Throws `Error` with `complaint` unless `holds`.
inline void demand(bool holds, const std::string& complaint) {
  if (!holds) throw Error({Code::protocol_error, complaint});
}

/// One end of a link under test, with its own loop. It keeps what it hears.
class LinkEnd final : public Link::Observer {
 public:
  static constexpr Duration patience = std::chrono::seconds(30);

  explicit LinkEnd(const BrokerUnderTest& subject)
      : loop_(subject.make_loop()), broker_(loop_->find_broker(subject.address.scheme)) {
    demand(broker_ != nullptr, "the loop has no broker for the address's scheme");
  }

  Time now() const { return loop_->now(); }
  Broker& broker() const { return *broker_; }
  Link& link() const { return *link_; }
  void run(const Task& task) { loop_->run(task); }

  /// On the loop.
  void adopt(std::shared_ptr<Link> link, bool trusted) {
    link_ = std::move(link);
    link_->start(*this);
    if (trusted) link_->trust();
    linked_ = true;
  }

  void send(const Frame& frame) {
    run([&] { link_->send(frame); });
  }
  void close() {
    run([&] {
      if (link_) link_->close();
    });
  }

  void await_link() {
    await([&] { return linked_.load(); }, "no link was accepted");
  }

  Frame next_frame() {
    await([&] { return frame_count_ > taken_; }, "a frame did not arrive");
    Frame frame;
    run([&] { frame = std::move(frames_[taken_++]); });
    return frame;
  }

  Status next_break() {
    await([&] { return breaks_ > 0; }, "the link did not break");
    return cause_;
  }

  std::size_t frames_heard() const { return frame_count_; }
  int breaks_heard() const { return breaks_; }

  void await(const Condition& done, const char* complaint) {
    demand(loop_->run_until(done, loop_->now() + patience), complaint);
  }

 private:
  void on_frame(Frame&& frame) override {
    frames_.push_back(std::move(frame));
    ++frame_count_;
  }
  void on_broken(const Status& cause) override {
    if (breaks_ == 0) cause_ = cause;
    ++breaks_;
  }

  std::unique_ptr<Loop> loop_;
  Broker* broker_;
  std::shared_ptr<Link> link_;
  std::vector<Frame> frames_;
  std::size_t taken_ = 0;
  Status cause_;
  std::atomic<bool> linked_ = false;
  std::atomic<std::size_t> frame_count_ = 0;
  std::atomic<int> breaks_ = 0;
};

/// A listener, and a dialer that can connect to it.
struct LinkPair {
  explicit LinkPair(const BrokerUnderTest& subject) : dialer(subject), acceptor(subject) {
    acceptor.run([&] {
      const auto accept = [this](std::shared_ptr<Link> link) {
        acceptor.adopt(std::move(link), trusted);
      };
      listener =
          acceptor.broker().listen(subject.address, Broker::Reach::this_host, accept).value();
      address = listener->address();
    });
  }
  LinkPair(const LinkPair&) = delete;
  LinkPair& operator=(const LinkPair&) = delete;
  ~LinkPair() {
    stop_listening();
    dialer.close();
    acceptor.close();
    dialer.run([] {});  // So that neither loop has news left for the other.
  }

  void dial() {
    dialer.run([&] { dialer.adopt(dialer.broker().connect(address), true); });
  }
  void connect() {
    dial();
    acceptor.await_link();
  }
  void stop_listening() {
    acceptor.run([&] { listener.reset(); });
  }

  std::string callers_memory;  ///< For a check to lend. It outlives the links.
  LinkEnd dialer;
  LinkEnd acceptor;
  std::unique_ptr<Listener> listener;
  Address address;
  std::atomic<bool> trusted = true;  ///< Whether the acceptor will trust the dialer.
};

}  // namespace shardwire

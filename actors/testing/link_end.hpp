#pragma once

#include <shardwire/testing/conformance.hpp>

#include <atomic>

namespace shardwire {

/// Throws `Error` with `message` unless `holds`.
inline void demand(bool holds, const std::string& message) {
  if (!holds) throw Error({Code::protocol_error, message});
}

/// One end of a link under test, with its own loop. Records the frames and failures that it gets.
class LinkEnd final : public Link::Observer {
 public:
  static constexpr Duration timeout = std::chrono::seconds(30);

  explicit LinkEnd(const BrokerUnderTest& subject)
      : loop_(subject.make_loop()), broker_(loop_->find_broker(subject.address.scheme)) {
    demand(broker_ != nullptr, "the loop has no broker for the address's scheme");
  }

  Time now() const { return loop_->now(); }

  Link& link() const { return *link_; }
  void run(const Task& task) { loop_->run(task); }

  Result<Address> listen(const Address& address) {
    Status status;
    run([&] {
      auto listener = broker_->listen(address, Broker::Reach::any_host,
                                      [this](auto link) { adopt(std::move(link)); });
      status = listener.status();
      if (status.ok()) listener_ = std::move(listener).value();
    });
    return status.ok() ? Result(listener_->address()) : status;
  }
  void stop_listening() {
    run([&] { listener_.reset(); });
  }
  void dial(const Address& address) {
    run([&] { adopt(broker_->connect(address)); });
  }
  void trust_nobody() { trusts_ = false; }

  void lend(std::uint64_t loan, const MutableBytes& buffer) {
    run([&] { link_->lend(loan, buffer); });
  }
  void send(const Frame& frame) {
    run([&] { link_->send(frame); });
  }
  void close() {
    run([&] {
      listener_.reset();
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

  /// Takes the next frame, and leaves it out of `frames_received`.
  void skip_frame() {
    next_frame();
    ++skipped_;
  }

  void await_break(Code expected) {
    await([&] { return breaks_ > 0; }, "the link did not break");
    demand(cause_.code() == expected, "the link broke with the wrong code: " + to_string(cause_));
  }

  std::size_t frames_received() const { return frame_count_ - skipped_; }
  int breaks_reported() const { return breaks_; }

  void await(const Condition& done, const char* message) {
    demand(loop_->run_until(done, loop_->now() + timeout), message);
  }

 private:
  void adopt(std::shared_ptr<Link> link) {
    link_ = std::move(link);
    link_->start(*this);
    if (trusts_) link_->trust();
    linked_ = true;
  }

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
  std::unique_ptr<Listener> listener_;
  std::shared_ptr<Link> link_;
  std::vector<Frame> frames_;
  std::size_t taken_ = 0;
  std::size_t skipped_ = 0;
  Status cause_;
  std::atomic<bool> trusts_ = true;
  std::atomic<bool> linked_ = false;
  std::atomic<std::size_t> frame_count_ = 0;
  std::atomic<int> breaks_ = 0;
};

}  // namespace shardwire

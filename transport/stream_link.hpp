#pragma once

#include <shardwire/broker/link.hpp>

#include <utility>

#include "transport/descriptor_watch.hpp"
#include "transport/frame_reader.hpp"
#include "transport/frame_writer.hpp"

namespace shardwire {

/// Base class of the links over a byte stream. It handles framing, loans and failure.
class StreamLink : public Link {
 public:
  void start(Observer& observer) final {
    observer_ = &observer;
    open();
  }
  void trust() override { reader_.trust(); }
  void lend(std::uint64_t loan, MutableBytes buffer) final { loans_.lend(loan, std::move(buffer)); }
  void revoke(std::uint64_t loan) final { loans_.revoke(loan); }

  // A socket accepts bytes even if they never arrive, so writes count only if there was a backlog.
  bool has_made_progress() override {
    const bool has_read = reader_.take_activity();
    const bool has_written = writer_.take_activity();
    return (std::exchange(had_backlog_, writer_.pending_bytes() > 0) && has_written) || has_read;
  }

  void close() final {
    if (std::exchange(closed_, true)) return;
    shut_down();
    writer_.clear();
    loans_.revoke_all();
  }

 protected:
  explicit StreamLink(BrokerCounters& counters) : counters_(counters) {}

  /// Starts to move bytes.
  virtual void open() = 0;
  /// Sends what it can without waiting, and ends the stream.
  virtual void shut_down() = 0;

  /// Adds to a received frame whatever traveled outside the stream, such as parts in shared memory.
  virtual Status complete(Frame& /*frame*/) { return {}; }

  bool closed() const { return closed_; }
  bool trusted() const { return reader_.trusted(); }
  BrokerCounters& counters() { return counters_; }
  const Loans& loans() const { return loans_; }
  FrameReader& reader() { return reader_; }
  FrameWriter& writer() { return writer_; }

  /// Breaks the link unless `status` is ok. Returns whether the link is still open.
  bool continue_if_ok(const Status& status) {
    if (!status.ok() && !closed_) {
      const Status cause = trusted() ? status : with_descriptor_shortage(status);
      close();
      observer_->on_broken(cause);
    }
    return !closed_;
  }

 private:
  bool receive(Frame&& frame) {
    ++counters_.frames;
    counters_.copied_bytes += frame.payload_bytes();
    if (!continue_if_ok(complete(frame))) return false;
    loans_.end_loan_of(frame.header);
    observer_->on_frame(std::move(frame));
    return !closed_;
  }

  BrokerCounters& counters_;
  Observer* observer_ = nullptr;
  bool closed_ = false;
  bool had_backlog_ = false;
  Loans loans_;
  FrameWriter writer_;
  FrameReader reader_{loans_, [this](Frame&& frame) { return receive(std::move(frame)); }};
};

}  // namespace shardwire

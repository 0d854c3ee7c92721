#include <shardwire/worker.hpp>

#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

class StepCall final : public ControlCall {
 public:
  StepCall(const std::shared_ptr<Session>& session, CallOptions options)
      : ControlCall(session, Kind::step, "step", options) {
    label = {"step"};
    is_synchronous = true;
  }

  void on_submit() override {
    staged_ = session().tables().take_staged();
    *add_part(Part::scheduler).frame.header.mutable_step() = staged_;
  }

  std::optional<Frame> retraction(const Status& /*cause*/, bool started) const override {
    if (!started) return std::nullopt;
    Frame request;
    request.header.mutable_give_up_step();
    return request;
  }

 private:
  void conclude(const Status& /*status*/) override {
    if (replies().empty()) session().tables().put_back(staged_);
  }

  wire::Step staged_;
};

}  // namespace

Rpc Worker::step(CallOptions options) const {
  return session_->submit(std::make_shared<StepCall>(session_, options),
                          session_->check_fixed_workers());
}

}  // namespace shardwire

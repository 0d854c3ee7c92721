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
    session_of(*this).tables().has_stepped = true;
    staged_ = session_of(*this).tables().take_staged();
    wire::Header request;
    *request.mutable_step() = staged_;
    ask_scheduler(request);
  }

  Status absorb(std::size_t /*part*/, Frame& reply) override {
    session_of(*this).tables().team_steps = reply.header.team_steps();
    return {};
  }

 private:
  // After a failure, the next step must list these tables again.
  void conclude(const Status& status) override {
    if (!status.ok()) session_of(*this).tables().put_back(staged_);
  }

  wire::Step staged_;
};

}  // namespace

std::uint64_t Worker::steps() const { return session_->tables().team_steps; }

Rpc Worker::step(CallOptions options) const {
  return session_->submit(std::make_shared<StepCall>(session_, options),
                          session_->check_fixed_workers());
}

}  // namespace shardwire

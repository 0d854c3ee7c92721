#include "actors/requests/joint_call.hpp"

#include <shardwire/worker.hpp>

#include "actors/requests/bag_call.hpp"
#include "actors/requests/batch_call.hpp"
#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

BatchArguments arguments_for(const Session& session, std::span<const Key> keys,
                             std::span<float> rows, const PullOptions& options) {
  return {.operation = options.create ? wire::Batch::PULL : wire::Batch::PEEK,
          .keys = keys,
          .output = rows,
          .narrow = session.narrows(options.wire)};
}

BatchArguments arguments_for(const Session& session, std::span<const Key> keys,
                             std::span<const float> gradients, const WireOptions& options) {
  return {.operation = wire::Batch::UPDATE,
          .keys = keys,
          .input = gradients,
          .narrow = session.narrows(options.wire)};
}

}  // namespace

template <class Float, class Options>
Rpc JointCall::start(const std::shared_ptr<Session>& session,
                     const std::vector<TableBatch<Float>>& batches, const Options& options) {
  constexpr bool updates = std::is_const_v<Float>;
  const auto call =
      std::make_shared<JointCall>(session, updates ? Kind::write : Kind::read, options.timeout);
  if constexpr (!updates) {
    if (!options.found.empty())
      return session->submit(call, {Code::invalid_argument, "`found` is not supported here"});
  }
  for (const auto& [table, keys, rows] : batches) {
    if (table.session_ != session)
      return session->submit(call, {Code::invalid_argument, "a table handle is another worker's"});
    if (const Bags* bags = std::get_if<Bags>(&keys)) {
      call->add(
          std::make_shared<BagCall>(session, table.table_, table.priority_, *bags, rows, options));
    } else {
      call->add(
          make_recycled<BatchCall>(session, table.table_, table.priority_,
                                   arguments_for(*session, std::get<0>(keys), rows, options)));
    }
  }
  return RowCall::start(call);
}

Rpc Worker::pull(const std::vector<TableBatch<float>>& batches, const PullOptions& options) const {
  return JointCall::start(session_, batches, options);
}

Rpc Worker::update(const std::vector<TableBatch<const float>>& batches,
                   const WireOptions& options) const {
  return JointCall::start(session_, batches, options);
}

Status JointCall::check() {
  scratch_bytes = call_overhead_bytes;
  for (const auto& member : members_) {
    if (Status status = member->check(); !status.ok()) {
      failed_member_ = member.get();
      return status;
    }
    label.bytes += member->label.bytes;
    scratch_bytes += member->scratch_bytes;
    is_synchronous |= member->is_synchronous;
    is_mixed |= member->is_synchronous != members_.front()->is_synchronous;
  }
  return {};
}

void JointCall::make_parts() {
  for (const auto& member : members_) {
    member->make_parts();
    std::size_t number = 0;
    for (Part& part : member->take_parts()) {
      if (member->priority != 0) part.request.frame.header.set_priority(member->priority);
      add_part(part.shard, part.sharing) = std::move(part.request);
      origins_.push_back({member.get(), number++});
    }
  }
}

void JointCall::on_submit() {
  for (const auto& member : members_) member->on_submit();
}

Status JointCall::absorb(std::size_t part, Frame& reply) {
  return origins_[part].member->absorb(origins_[part].part, reply);
}

bool JointCall::finish_slice() {
  return std::ranges::all_of(members_, [](const auto& member) { return member->finish_slice(); });
}

bool JointCall::copy_input_slice() {
  return std::ranges::all_of(members_,
                             [](const auto& member) { return member->copy_input_slice(); });
}

bool JointCall::goes_on_after(std::size_t part, const Status& /*failure*/) {
  if (failed_member_ == nullptr && part < origins_.size()) failed_member_ = origins_[part].member;
  return false;
}

std::string JointCall::subject() const {
  if (failed_member_ != nullptr) return failed_member_->subject();
  return kind() == Kind::read ? "pull from several tables" : "update of several tables";
}

void JointCall::return_buffers() {
  for (const auto& member : members_) member->let_go();
}

void JointCall::conclude(const Status& status) {
  for (const auto& member : members_) member->end_within(*this, status);
}

}  // namespace shardwire

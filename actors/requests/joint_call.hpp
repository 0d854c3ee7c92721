#pragma once

#include <shardwire/table.hpp>

#include "actors/requests/row_call.hpp"

namespace shardwire {

/// Sends the parts of several member calls as one call. The members are never submitted themselves.
class JointCall : public RowCall {
 public:
  using RowCall::RowCall;

  /// For `Worker::pull` and `Worker::update`.
  template <class Float, class Options>
  static Rpc start(const std::shared_ptr<Session>& session,
                   const std::vector<TableBatch<Float>>& batches, const Options& options);

  Status check() override;
  void make_parts() override;
  void on_submit() override;
  Status absorb(std::size_t part, Frame& reply) override;
  bool finish_slice() override;
  bool copy_input_slice() override;
  bool goes_on_after(std::size_t part, const Status& failure) override;

 protected:
  void add(std::shared_ptr<RowCall> member) { members_.push_back(std::move(member)); }

  std::string subject() const override;
  void return_buffers() override;
  void conclude(const Status& status) override;

 private:
  struct Origin {
    RowCall* member;
    std::size_t part;
  };

  std::vector<std::shared_ptr<RowCall>> members_;
  std::vector<Origin> origins_;  // By part.
  const RowCall* failed_member_ = nullptr;
};

}  // namespace shardwire

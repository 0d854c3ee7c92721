#pragma once

#include <shardwire/service_client.hpp>

#include "actors/call/call.hpp"

namespace shardwire {

/// Sends a request to several hosts, or a batch's chunks to their shards, and collects the answers.
class ServiceCall final : public Call {
 public:
  ServiceCall(std::shared_ptr<Session> session, const std::string& name,
              const ServiceOptions& options);

  /// These two check the arguments and prepare the requests. They throw `Error` or std::bad_alloc.
  void address(const Recipients& hosts, const std::string& message, const Bytes& payload);
  void split(std::span<const Key> keys, const KeyRouting& routing, const std::string& message,
             const Values& values);

  /// Runs `prepare`, which calls one of the two, and submits the call.
  static detail::AnyServiceRpc start(const std::shared_ptr<ServiceCall>& call, const Task& prepare);

  Status absorb(std::size_t part, Frame& reply) override;
  bool goes_on_after(std::size_t part, const Status& failure) override;

  /// Valid once the call has ended.
  std::span<const Answer<std::string>> answers() const { return answers_; }
  Values values() const;

 private:
  struct Chunk {
    std::vector<std::size_t> slots{};  ///< Where its keys are among the caller's.
    std::size_t bytes = 0;
    Values answered{};
  };

  std::string subject() const override;
  void conclude(const Status& status) override;

  Frame& add_request(const NodeId& host, const std::string& message, std::size_t bytes);
  void send_chunk(std::size_t shard, Chunk chunk, std::span<const Key> keys,
                  const std::string& message, const Values& values);

  std::string name_;

  std::size_t key_count_ = 0;
  RecycledVector<Answer<std::string>> answers_;
  std::vector<Chunk> chunks_;  // Of a keyed call.
};

}  // namespace shardwire

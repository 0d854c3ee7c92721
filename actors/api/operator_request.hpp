#pragma once

#include "actors/worker/session.hpp"

namespace shardwire {

/// Asks a scheduler to drain a server, to save or to stop, from a session that never joins the job.
/// Destroying it cancels only the wait.
class OperatorRequest {
 public:
  /// Throws `Error`.
  OperatorRequest(Platform platform, const Settings& settings, const wire::Header& request);
  OperatorRequest(const OperatorRequest&) = delete;
  OperatorRequest& operator=(const OperatorRequest&) = delete;
  ~OperatorRequest() { session_->shut(); }

  const Rpc& rpc() const { return rpc_; }
  const Session& session() const { return *session_; }

 private:
  std::shared_ptr<Session> session_;
  Rpc rpc_;
};

/// Throws `Error`.
wire::Header drain_request(int server);

}  // namespace shardwire

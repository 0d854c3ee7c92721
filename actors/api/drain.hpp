#pragma once

#include "actors/worker/session.hpp"

namespace shardwire {

/// Asks a scheduler to drain a server, from a session that never joins the job. Destroying it
/// cancels only the wait.
class DrainRequest {
 public:
  /// Throws `Error`.
  DrainRequest(Platform platform, const Settings& settings, int server);
  DrainRequest(const DrainRequest&) = delete;
  DrainRequest& operator=(const DrainRequest&) = delete;
  ~DrainRequest() { session_->shut(); }

  const Rpc& rpc() const { return rpc_; }
  const Session& session() const { return *session_; }

 private:
  std::shared_ptr<Session> session_;
  Rpc rpc_;
};

}  // namespace shardwire

#pragma once

#include <shardwire/broker/loop.hpp>
#include <shardwire/status.hpp>
#include <shardwire/wire.pb.h>

#include <optional>
#include <string>

namespace shardwire {

inline constexpr std::uint32_t protocol_version = 1;
/// From revision 1 on, a node acknowledges large replies on its own, and can forget idle streams.
/// Revision 2 changes how the scheduler and the shards save and load, and adds namespaces, teams
/// and mirrors.
inline constexpr std::uint32_t protocol_revision = 2;
inline constexpr Duration handshake_time = std::chrono::seconds(10);

/// A node's identity, and the token that admits it to its job.
struct Credentials {
  std::uint64_t incarnation = 0;
  std::string token;
  /// If not zero, a peer that dialed this node is declared dead after this much silence.
  Duration silence_limit{};
  std::uint64_t job = 0;              ///< As in `wire::Hello`.
  std::uint64_t decision = 0;         ///< Likewise.
  bool is_mirror = false;             ///< Likewise.
  std::uint64_t expected_server = 0;  ///< Likewise.
  std::string read_token{};           ///< If not empty, it admits mirrors too.
};

/// The code with which a listener that has a state folder refuses one of its own job's nodes. That
/// node outwaits any other refusal, which may come from a scheduler that was started wrongly.
inline constexpr Code final_refusal = Code::cancelled;

inline Status read_only_refusal() {
  return {Code::refused, "that token is read-only, so it admits only mirrors"};
}

/// One side of the four frames that open a link: a hello each way, then a proof each way. The
/// dialer goes first. A proof shows that its sender has the job's token, and does not reveal it.
class Handshake {
 public:
  enum class Side : std::uint8_t { dialer, listener };

  Handshake(Side side, const Credentials& credentials, Loop& loop, bool resumes);

  Side side() const { return side_; }

  wire::Header hello() const;

  /// Handles the peer's next header, and returns the header to send back, if any. On a failure the
  /// caller must close the link.
  Result<std::optional<wire::Header>> answer(const wire::Header& received);

  bool done() const { return done_; }
  /// The peer's hello. Valid once `done()`.
  const wire::Hello& theirs() const { return *theirs_; }

 private:
  std::string proof_of(Side side, const std::string& token) const;
  bool is_proof_of(const std::string& token, const std::string& proof) const;
  wire::Header proof() const;

  Side side_;
  std::string token_;
  std::string read_token_;
  wire::Hello ours_;
  std::optional<wire::Hello> theirs_;
  bool done_ = false;
};

}  // namespace shardwire

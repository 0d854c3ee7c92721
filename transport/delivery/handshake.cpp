#include "transport/delivery/handshake.hpp"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <array>

#include "proto/failure.hpp"

namespace shardwire {

Handshake::Handshake(Side side, const Credentials& credentials, Loop& loop, bool resumes)
    : side_(side), token_(credentials.token), read_token_(credentials.read_token) {
  const std::array challenge{loop.random(), loop.random()};
  ours_.set_version(protocol_version);
  ours_.set_revision(protocol_revision);
  ours_.set_resumes(resumes);
  ours_.set_silence_limit_ms(
      static_cast<std::uint32_t>(credentials.silence_limit / std::chrono::milliseconds(1)));
  ours_.set_job(credentials.job);
  ours_.set_decision(credentials.decision);
  ours_.set_is_mirror(credentials.is_mirror);
  ours_.set_expected_server(credentials.expected_server);
  ours_.set_incarnation(credentials.incarnation);
  ours_.set_challenge(challenge.data(), sizeof challenge);
}

wire::Header Handshake::hello() const {
  wire::Header header;
  *header.mutable_hello() = ours_;
  return header;
}

wire::Header Handshake::proof() const {
  wire::Header header;
  header.set_proof(proof_of(side_, token_));
  return header;
}

Result<std::optional<wire::Header>> Handshake::answer(const wire::Header& received) {
  if (received.has_failure()) return from_wire(received.failure());
  if (theirs_ ? !received.has_proof() : !received.has_hello()) {
    return Status(Code::protocol_error, "the handshake messages were out of order");
  }

  if (!theirs_) {
    theirs_ = received.hello();
    if (theirs_->version() != protocol_version) {
      return failure(Code::refused, "protocol versions {} and {} do not match", theirs_->version(),
                     protocol_version);
    }
    if (theirs_->challenge() == ours_.challenge()) {
      // Dialing a free port of one's own host can, rarely, connect a socket to itself.
      return Status(Code::unreachable, "nobody listens there");
    }
    return {side_ == Side::listener ? hello() : proof()};
  }

  if (!is_proof_of(token_, received.proof())) {
    if (theirs_->is_mirror() && read_token_.empty())
      return Status(Code::refused, "it has no read-only token, and the job tokens do not match");
    if (side_ == Side::dialer || read_token_.empty() || !is_proof_of(read_token_, received.proof()))
      return Status(Code::refused, "the job tokens do not match");
    if (!theirs_->is_mirror()) return read_only_refusal();
    token_ = read_token_;
  }
  done_ = true;
  return {side_ == Side::listener ? std::optional(proof()) : std::nullopt};
}

bool Handshake::is_proof_of(const std::string& token, const std::string& proof) const {
  const std::string expected =
      proof_of(side_ == Side::dialer ? Side::listener : Side::dialer, token);
  return proof.size() == expected.size() &&
         CRYPTO_memcmp(proof.data(), expected.data(), expected.size()) == 0;
}

std::string Handshake::proof_of(Side side, const std::string& token) const {
  const wire::Hello& dialer = side_ == Side::dialer ? ours_ : *theirs_;
  const wire::Hello& listener = side_ == Side::dialer ? *theirs_ : ours_;
  const std::string text = fmt::format(
      "{} {} {} {}{}", side == Side::dialer ? "dialer" : "listener", dialer.incarnation(),
      listener.incarnation(), dialer.challenge(), listener.challenge());
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  if (HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(),
           &size) == nullptr) {
    throw std::bad_alloc();
  }
  return {digest.begin(), digest.begin() + size};
}

}  // namespace shardwire

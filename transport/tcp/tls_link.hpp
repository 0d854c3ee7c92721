#pragma once

#include "transport/tcp/tcp_link.hpp"
#include "transport/tcp/tls_keys.hpp"

namespace shardwire {

/// A TCP link inside TLS. OpenSSL reads and writes a pair of buffers, and never the socket, so that
/// one system call moves many records.
///
/// Any fault of TLS breaks the link as `unreachable`, and so has it dialed again. Only a peer that
/// is set up otherwise is `refused`.
class TlsLink final : public TcpLink {
 public:
  /// `end` is an accepted socket, or the address to dial. Throws std::bad_alloc.
  TlsLink(AsioLoop& loop, BrokerCounters& counters, auto end, std::shared_ptr<const TlsKeys> keys)
      : TcpLink(loop, counters, std::move(end)), keys_(std::move(keys)) {
    connect_buffers();
  }

  Origin origin() const override;

 private:
  bool read_once() override;
  void write() override;
  Status describe_end() const override;

  void connect_buffers();
  /// Ends the link, and returns true, if the peer's first bytes are a frame and not TLS.
  bool ends_for_plain(std::span<const std::byte> bytes);
  bool shake_hands();
  bool decrypt();
  void encrypt();
  /// Takes the result of a call that has failed. Returns whether it only needs more bytes.
  bool continue_after(int result);

  std::shared_ptr<const TlsKeys> keys_;
  TlsKeys::NamedToken named_token_ = TlsKeys::NamedToken::none;
  TlsKeys::Session session_ = keys_->new_session(dials(), named_token_);
  std::unique_ptr<BIO, FreeWith<BIO_free>> network_;  // The socket's end of the pair.
  bool has_heard_ = false;
  bool is_established_ = false;
  bool has_failed_ = false;
  std::uint64_t sent_records_ = 0;
};

}  // namespace shardwire

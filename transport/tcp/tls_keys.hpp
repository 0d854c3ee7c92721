#pragma once

#include <openssl/ssl.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

namespace shardwire {

template <auto free_it>
struct FreeWith {
  void operator()(auto* object) const { free_it(object); }
};

/// Makes TLS 1.3 sessions whose pre-shared keys come from tokens, so that no certificate is needed.
/// Each session also makes a key exchange of its own, so a token that leaks later opens no
/// recording. Any thread may use it.
class TlsKeys {
 public:
  using Session = std::unique_ptr<SSL, FreeWith<SSL_free>>;

  /// A dialer uses the first token, and a listener accepts any. Throws `Error`.
  explicit TlsKeys(const std::vector<std::string>& tokens);
  TlsKeys(const TlsKeys&) = delete;
  TlsKeys& operator=(const TlsKeys&) = delete;

  /// A listener's session sets `has_other_token` if the dialer has none of our tokens. Both that
  /// and these keys must outlive the session. Throws std::bad_alloc.
  Session new_session(bool dials, bool& has_other_token) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  struct SharedKey {
    Digest secret;
    /// Is sent in the clear. Its halves are equal, which tells a damaged one from another token's.
    Digest identity;
  };

  static const TlsKeys& of(const SSL* session);
  static int offer(SSL* session, const EVP_MD* digest, const unsigned char** identity,
                   std::size_t* size, SSL_SESSION** offered);
  static int look_up(SSL* session, const unsigned char* identity, std::size_t size,
                     SSL_SESSION** found);

  std::vector<SharedKey> keys_;
  std::unique_ptr<SSL_CTX, FreeWith<SSL_CTX_free>> context_;
};

/// Describes and clears this thread's OpenSSL errors.
std::string take_tls_error();

}  // namespace shardwire

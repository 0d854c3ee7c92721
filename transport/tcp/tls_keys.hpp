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

  /// Which token a dialer has named. A damaged name counts as none.
  enum class NamedToken : std::uint8_t { none, first, later, foreign };

  /// A listener's session sets `named`. Both that and these keys must outlive the session. Throws
  /// std::bad_alloc.
  Session new_session(bool dials, NamedToken& named) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  struct SharedKey {
    Digest secret;
    /// The key's name, which is sent in the clear. It is one value twice, so that a listener can
    /// tell a name that was damaged on the way from the name of another token.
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

#include "transport/tcp/tls_keys.hpp"

#include <openssl/err.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <span>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr const char* cipher_suite = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> cipher_suite_code{0x13, 0x01};

std::array<unsigned char, 32> derive_from(const std::string& token, std::string_view purpose) {
  std::array<unsigned char, 32> digest{};
  if (HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
           reinterpret_cast<const unsigned char*>(purpose.data()), purpose.size(), digest.data(),
           nullptr) == nullptr)
    fail(Code::system_error, "cannot derive a TLS key: {}", take_tls_error());
  return digest;
}

/// Null if that fails.
SSL_SESSION* pre_shared(SSL* session, std::span<const unsigned char> secret) {
  std::unique_ptr<SSL_SESSION, FreeWith<SSL_SESSION_free>> made(SSL_SESSION_new());
  const bool is_made =
      made && SSL_SESSION_set1_master_key(made.get(), secret.data(), secret.size()) == 1 &&
      SSL_SESSION_set_cipher(made.get(), SSL_CIPHER_find(session, cipher_suite_code.data())) == 1 &&
      SSL_SESSION_set_protocol_version(made.get(), TLS1_3_VERSION) == 1;
  return is_made ? made.release() : nullptr;
}

}  // namespace

std::string take_tls_error() {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason == nullptr ? "OpenSSL gives no reason" : reason;
}

TlsKeys::TlsKeys(const std::vector<std::string>& tokens) {
  // Otherwise OpenSSL frees its tables at exit, while a loop's thread may still be using a link.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  context_.reset(SSL_CTX_new(TLS_method()));
  for (const std::string& token : tokens) {
    SharedKey& key = keys_.emplace_back(SharedKey{derive_from(token, "shardwire tls key"),
                                                  derive_from(token, "shardwire tls identity")});
    std::copy_n(key.identity.begin(), key.identity.size() / 2, key.identity.begin() + 16);
  }
  SSL_CTX* const context = context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, cipher_suite) != 1 ||
      SSL_CTX_set_app_data(context, this) != 1)
    fail(Code::system_error, "cannot set up TLS 1.3: {}", take_tls_error());
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_psk_use_session_callback(context, offer);
  SSL_CTX_set_psk_find_session_callback(context, look_up);
}

TlsKeys::Session TlsKeys::new_session(bool dials, NamedToken& named) const {
  Session session(SSL_new(context_.get()));
  if (!session || SSL_set_app_data(session.get(), &named) != 1) throw std::bad_alloc();
  // No authority is trusted, so a listener that shows a certificate instead of the key is rejected.
  // Our own listeners have none to show, and so cannot go on without the key.
  if (dials) SSL_set_verify(session.get(), SSL_VERIFY_PEER, nullptr);
  dials ? SSL_set_connect_state(session.get()) : SSL_set_accept_state(session.get());
  return session;
}

const TlsKeys& TlsKeys::of(const SSL* session) {
  return *static_cast<const TlsKeys*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(session)));
}

int TlsKeys::offer(SSL* session, const EVP_MD* /*digest*/, const unsigned char** identity,
                   std::size_t* size, SSL_SESSION** offered) {
  const SharedKey& key = of(session).keys_.front();
  *identity = key.identity.data();
  *size = key.identity.size();
  *offered = pre_shared(session, key.secret);
  return *offered != nullptr ? 1 : 0;
}

int TlsKeys::look_up(SSL* session, const unsigned char* identity, std::size_t size,
                     SSL_SESSION** found) {
  const std::span given(identity, size);
  NamedToken& named = *static_cast<NamedToken*>(SSL_get_app_data(session));
  const std::vector<SharedKey>& keys = of(session).keys_;
  for (const SharedKey& key : keys) {
    if (!std::ranges::equal(key.identity, given)) continue;
    named = &key == keys.data() ? NamedToken::first : NamedToken::later;
    *found = pre_shared(session, key.secret);
    return *found != nullptr ? 1 : 0;
  }
  if (size == sizeof(Digest) && std::ranges::equal(given.first(size / 2), given.last(size / 2)))
    named = NamedToken::foreign;
  return 0;
}

}  // namespace shardwire

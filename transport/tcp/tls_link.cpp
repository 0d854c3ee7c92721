#include "transport/tcp/tls_link.hpp"

#include <openssl/err.h>

#include <cstring>

#include "proto/failure.hpp"

namespace shardwire {
namespace {

constexpr std::size_t record_bytes = SSL3_RT_MAX_PLAIN_LENGTH;
constexpr std::size_t sealed_record_bytes = record_bytes + 128;  // With room for a key update.
constexpr std::size_t outgoing_buffer_bytes = 4 * sealed_record_bytes;
constexpr std::size_t incoming_buffer_bytes = 8 * sealed_record_bytes;
// AES-GCM is safe for about 2^24 records under one key, and OpenSSL does not count them.
constexpr std::uint64_t records_per_key = std::uint64_t{1} << 16U;

/// The header of the handshake frame that `bytes` begin with, if they do.
std::optional<wire::Header> plain_header(std::span<const std::byte> bytes) {
  FramePrefix prefix{};
  if (bytes.size() < sizeof prefix) return std::nullopt;
  std::memcpy(&prefix, bytes.data(), sizeof prefix);
  wire::Header header;
  const bool is_frame =
      prefix.header_bytes <= std::min(max_untrusted_header_bytes, bytes.size() - sizeof prefix) &&
      std::ranges::max(prefix.part_bytes) == 0 &&
      header.ParseFromArray(bytes.data() + sizeof prefix, static_cast<int>(prefix.header_bytes));
  return is_frame ? std::optional(header) : std::nullopt;
}

}  // namespace

void TlsLink::connect_buffers() {
  BIO* inside = nullptr;
  BIO* outside = nullptr;
  if (BIO_new_bio_pair(&inside, outgoing_buffer_bytes, &outside, incoming_buffer_bytes) != 1)
    throw std::bad_alloc();
  network_.reset(outside);
  SSL_set_bio(session_.get(), inside, inside);
  if (dials()) SSL_do_handshake(session_.get());  // Puts the first message into the buffer.
}

Origin TlsLink::origin() const {
  Origin origin = TcpLink::origin();
  origin.is_read_only = named_token_ == TlsKeys::NamedToken::later;
  return origin;
}

Status TlsLink::describe_end() const {
  if (has_heard_ || !dials()) return TcpLink::describe_end();
  return {
      Code::unreachable,
      "it closed the connection during the TLS handshake, as a release that has no `encrypt` does"};
}

// OpenSSL keeps a partial record itself, so the incoming buffer is empty between calls.
bool TlsLink::read_once() {
  char* room = nullptr;
  const int size = BIO_nwrite0(network_.get(), &room);
  iovec into{room, static_cast<std::size_t>(std::max(size, 0))};
  const std::size_t got = receive_some({&into, 1});
  if (got == 0) return false;
  if (!std::exchange(has_heard_, true) && ends_for_plain(std::as_bytes(std::span(room, got))))
    return false;
  BIO_nwrite(network_.get(), &room, static_cast<int>(got));
  ERR_clear_error();
  if (!is_established_ && !shake_hands()) return false;
  return !is_established_ || decrypt();
}

bool TlsLink::ends_for_plain(std::span<const std::byte> bytes) {
  const std::optional<wire::Header> header = plain_header(bytes);
  if (!header) return false;
  if (dials() && header->has_failure()) {
    continue_if_ok({Code::refused, from_wire(header->failure()).message()});
  } else {
    refuse("it encrypts its links; set SHARDWIRE_ENCRYPT alike on all nodes");
  }
  return true;
}

bool TlsLink::shake_hands() {
  const int result = SSL_do_handshake(session_.get());
  if (named_token_ == TlsKeys::NamedToken::foreign) {
    ERR_clear_error();
    refuse("the job tokens do not match");
    return false;
  }
  if (result != 1 && !continue_after(result)) return false;
  is_established_ = result == 1;
  flush();
  return true;
}

bool TlsLink::decrypt() {
  while (true) {
    const std::span<std::byte> room = reader().room();
    std::size_t got = 0;
    const int result = SSL_read_ex(session_.get(), room.data(), room.size(), &got);
    if (result != 1) return continue_after(result);
    if (!continue_if_ok(reader().advance(got))) return false;
  }
}

bool TlsLink::continue_after(int result) {
  if (SSL_get_error(session_.get(), result) == SSL_ERROR_WANT_READ) return true;
  has_failed_ = true;
  return continue_if_ok({Code::unreachable, "its TLS link failed: " + take_tls_error()});
}

void TlsLink::write() {
  while (is_writable()) {
    encrypt();
    char* bytes = nullptr;
    if (BIO_ctrl_pending(network_.get()) == 0) return;
    const int size = BIO_nread0(network_.get(), &bytes);
    iovec piece{bytes, static_cast<std::size_t>(size)};
    BIO_nread(network_.get(), &bytes, static_cast<int>(send_some({&piece, 1})));
  }
}

// A record is written only if all of it fits the buffer. After a partial write, OpenSSL would have
// to be given the same bytes again, which their owner may have taken back.
void TlsLink::encrypt() {
  std::array<std::byte, record_bytes> joined;
  while (is_established_ && !has_failed_ && writer().pending_bytes() > 0 &&
         BIO_ctrl_get_write_guarantee(SSL_get_wbio(session_.get())) >= sealed_record_bytes) {
    const bool is_direct = writer().front().size() >= record_bytes;
    const std::span<const std::byte> plain =
        is_direct ? writer().front().span().first(record_bytes)
                  : std::span(joined).first(writer().move_into(joined));
    if (++sent_records_ % records_per_key == 0)
      SSL_key_update(session_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
    std::size_t written = 0;
    if (SSL_write_ex(session_.get(), plain.data(), plain.size(), &written) != 1) {
      ERR_clear_error();
      has_failed_ = true;
      return sever();
    }
    if (is_direct) writer().consume(record_bytes);
  }
}

}  // namespace shardwire

#include "storage/checkpoint/s3/http.hpp"

#include <curl/curl.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "proto/failure.hpp"

namespace shardwire::s3 {
namespace {

using Clock = std::chrono::steady_clock;

// Only a manifest is read in one response, and it cannot be larger.
constexpr std::size_t max_response_bytes = std::size_t{2} << 30U;

void* require_loaded(void* handle) {
  if (handle != nullptr) return handle;
  fail(Code::system_error, "{}; s3:// URLs need libcurl 7.88 or later", dlerror());
}

// The wheel's command has a renamed copy of OpenSSL, and a libcurl that was built for a newer one
// would mix the two. RTLD_DEEPBIND prevents that, but it would also bypass a preloaded allocator.
int binding_flag() {
  void* program = dlopen(nullptr, RTLD_NOW);
  const auto defines = [&](const char* library, const char* symbol) {
    void* loaded = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    return loaded != nullptr && dlsym(loaded, symbol) == dlsym(program, symbol);
  };
  const bool has_own_openssl =
      dlsym(program, "OpenSSL_version") != nullptr && !defines("libcrypto.so.3", "OpenSSL_version");
  return has_own_openssl && defines("libc.so.6", "malloc") ? RTLD_DEEPBIND : 0;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARDWIRE_IMPORT_CURL(name) \
  decltype(&::curl_##name) name =   \
      reinterpret_cast<decltype(name)>(require_loaded(dlsym(library, "curl_" #name)))
// NOLINTEND(bugprone-macro-parentheses)

struct Curl {
  void* library = require_loaded(dlopen("libcurl.so.4", RTLD_NOW | binding_flag()));

  SHARDWIRE_IMPORT_CURL(easy_cleanup);
  SHARDWIRE_IMPORT_CURL(easy_getinfo);
  SHARDWIRE_IMPORT_CURL(easy_init);
  SHARDWIRE_IMPORT_CURL(easy_perform);
  SHARDWIRE_IMPORT_CURL(easy_reset);
  SHARDWIRE_IMPORT_CURL(easy_setopt);
  SHARDWIRE_IMPORT_CURL(easy_strerror);
  SHARDWIRE_IMPORT_CURL(global_init);
  SHARDWIRE_IMPORT_CURL(slist_append);
  SHARDWIRE_IMPORT_CURL(slist_free_all);
  SHARDWIRE_IMPORT_CURL(version_info);

  Curl() {
    // Older versions sign too few headers for S3.
    if (const auto* info = version_info(CURLVERSION_FIRST); info->version_num < 0x07'58'00)
      fail(Code::system_error, "s3:// URLs need libcurl 7.88 or later, not {}", info->version);
    require(global_init(CURL_GLOBAL_DEFAULT));
  }

  void require(CURLcode code) const {
    if (code != CURLE_OK) fail(Code::system_error, "libcurl: {}", easy_strerror(code));
  }
};

const Curl& curl() {
  static const Curl loaded;
  return loaded;
}

/// The state of one request, and libcurl's callbacks for it.
struct Transfer {
  std::chrono::seconds timeout;
  HttpResponse response{};
  curl_off_t moved_bytes = 0;
  Clock::time_point moved_at = Clock::now();

  static std::size_t on_header(char* data, std::size_t /*one*/, std::size_t size, void* self) try {
    const std::string_view line(data, size);
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return size;
    std::string name(line.substr(0, colon));
    for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? char(letter + 32) : letter;
    std::string_view value = line.substr(colon + 1);
    value.remove_prefix(std::min(value.find_first_not_of(" \t"), value.size()));
    static_cast<Transfer*>(self)->response.headers[name] =
        value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
    return size;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  static std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, void* self) try {
    std::string& body = static_cast<Transfer*>(self)->response.body;
    if (body.size() + size > max_response_bytes) return 0;
    body.append(data, size);
    return size;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  // libcurl's own lower limit on speed would reject the few bytes that S3 sends while it works.
  static int on_progress(void* self, curl_off_t, curl_off_t received, curl_off_t, curl_off_t sent) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    if (std::exchange(transfer.moved_bytes, received + sent) != received + sent)
      transfer.moved_at = Clock::now();
    return Clock::now() - transfer.moved_at > transfer.timeout ? 1 : 0;
  }

  static int on_socket(void*, curl_socket_t descriptor, curlsocktype) {
    return fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0 ? CURL_SOCKOPT_OK : CURL_SOCKOPT_ERROR;
  }

  void record_failure(CURLcode code, std::string_view detail) {
    constexpr std::array permanent{CURLE_URL_MALFORMAT, CURLE_PEER_FAILED_VERIFICATION,
                                   CURLE_SSL_CACERT_BADFILE, CURLE_WRITE_ERROR};
    response.is_permanent = std::ranges::count(permanent, code) != 0;
    response.error = detail.empty() ? curl().easy_strerror(code) : detail;
    if (code == CURLE_ABORTED_BY_CALLBACK)
      response.error = fmt::format("the store was silent for {} s", timeout.count());
  }
};

auto header_list(const HttpRequest& request) {
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> list(nullptr, curl().slist_free_all);
  const auto add = [&](const std::string& header) {
    curl_slist* first = curl().slist_append(list.get(), header.c_str());
    if (first == nullptr) throw std::bad_alloc();
    if (!list) list.reset(first);
  };
  // The store checks the body against this hash.
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(request.body.data()), request.body.size(),
         hash.data());
  add(fmt::format("x-amz-content-sha256: {:02x}", fmt::join(hash, "")));
  add("content-type: application/octet-stream");
  for (const std::string& header : request.headers) add(header);
  return list;
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::Handle HttpClient::take_handle() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(curl().easy_init(), curl().easy_cleanup);
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  if (!handle) throw std::bad_alloc();
  return handle;
}

HttpResponse HttpClient::send(const HttpRequest& request, const HttpOptions& options) {
  const auto headers = header_list(request);
  Transfer transfer{options.timeout};
  std::array<char, CURL_ERROR_SIZE> detail{};
  Handle handle = take_handle();
  const auto set = [&](CURLoption option, auto value) {
    curl().require(curl().easy_setopt(handle.get(), option, value));
  };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_NOBODY, request.method == "HEAD" ? 1L : 0L);
  if (request.method == "PUT" || request.method == "POST") {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_POSTFIELDS,
        request.body.empty() ? "" : reinterpret_cast<const char*>(request.body.data()));
  }
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", options.region).c_str());
  set(CURLOPT_USERPWD, options.credentials.c_str());
  if (!options.ca_bundle.empty()) set(CURLOPT_CAINFO, options.ca_bundle.c_str());
  set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(options.timeout.count()));
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_SOCKOPTFUNCTION, &Transfer::on_socket);
  set(CURLOPT_HEADERFUNCTION, &Transfer::on_header);
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_progress);
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
    set(option, &transfer);

  if (const CURLcode code = curl().easy_perform(handle.get()); code != CURLE_OK)
    transfer.record_failure(code, detail.data());
  else
    curl().require(
        curl().easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &transfer.response.status));
  curl().easy_reset(handle.get());
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(handle));
  return std::move(transfer.response);
}

std::string percent_encode(std::string_view text, bool keeps_slashes) {
  constexpr std::string_view plain =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
  std::string encoded;
  for (const char letter : text) {
    if (plain.find(letter) != std::string_view::npos || (letter == '/' && keeps_slashes))
      encoded += letter;
    else
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return encoded;
}

}  // namespace shardwire::s3

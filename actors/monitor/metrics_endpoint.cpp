#include "actors/monitor/metrics_endpoint.hpp"

#include "actors/config/user_token.hpp"
#include "proto/failure.hpp"
#include "transport/http/bearer_token.hpp"

namespace shardwire {
namespace {

HttpResponse health_response(const MetricsSnapshot& snapshot, bool shows_reasons) {
  if (snapshot.troubles().empty()) return {200, "healthy\n"};
  HttpResponse response{503, "unhealthy\n"};
  if (!shows_reasons) return response;
  for (const std::string& trouble : snapshot.troubles()) response.body += trouble + "\n";
  return response;
}

HttpResponse route_http_request(const HttpRequest& request, const std::string& advice,
                                const MetricsSource& take_snapshot) {
  if (request.path == "/health") return health_response(take_snapshot(), request.is_authorized);
  if (request.path != "/metrics" && request.path != "/survey")
    return {404, "ask for /metrics or /health\n"};
  if (!request.is_authorized) {
    HttpResponse refusal{401, advice};
    refusal.headers["WWW-Authenticate"] = "Bearer";
    return refusal;
  }
  const MetricsSnapshot snapshot = take_snapshot();
  if (request.path == "/survey")
    return {200, snapshot.SerializeAsString(), {{"Content-Type", "application/x-protobuf"}}};
  return {200,
          to_prometheus_text(snapshot),
          {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

std::optional<HttpCertificate> certificate_in(const Settings& settings) {
  const std::string& chain = *settings.metrics_cert;
  const std::string& key = *settings.metrics_key;
  if (!chain.empty()) return HttpCertificate{chain, key.empty() ? chain : key};
  if (!key.empty()) fail(Code::invalid_argument, "--metrics-key needs --metrics-cert");
  return std::nullopt;
}

struct Access {
  std::vector<std::string> tokens;  ///< Empty if none is needed.
  std::string advice;
};

// The job's token is the key to encrypted links, so no client may be led to send it in the clear.
Access access_to(const Address& address, const Settings& settings, bool is_https, const Log& log) {
  if (address.is_loopback() || *settings.insecure) return {};
  if (settings.token->empty())
    fail(Code::invalid_argument,
         "other hosts could reach it, so set SHARDWIRE_TOKEN or pass --insecure");
  // `shardwire top` sends the job's token over plain HTTP only after it has read this advice.
  if (is_https || !*settings.encrypt)
    return {tokens_in(settings), "give the job's token as a bearer token\n"};
  if (settings.read_token->empty())
    fail(Code::invalid_argument,
         "with `encrypt`, the job's token must not be sent over plain HTTP; pass --metrics-cert, "
         "or set SHARDWIRE_READ_TOKEN for the scrapers");
  log.error(  // `shardwire run` would hide a warning.
      "scrapers of the metrics send the read-only token in the clear, and it can read all rows. "
      "Pass --metrics-cert to encrypt it");
  return {{*settings.read_token}, "give the read-only token as a bearer token\n"};
}

}  // namespace

std::unique_ptr<HttpServer> start_metrics_server(const Settings& settings, const Log& log,
                                                 const MetricsSource& take_snapshot) {
  const Address wanted = parse_address(*settings.metrics).value();
  const std::string subject = "cannot serve metrics on " + *settings.metrics;
  try {
    if (wanted.scheme != "tcp") fail(Code::invalid_argument, "give a plain HOST:PORT");
    const std::optional<HttpCertificate> certificate = certificate_in(settings);
    const Access access = access_to(wanted, settings, certificate.has_value(), log);
    return std::make_unique<HttpServer>(
        wanted,
        [access](std::string_view authorization) {
          return access.tokens.empty() ||
                 std::ranges::any_of(access.tokens, [&](const auto& token) {
                   return has_bearer_token(authorization, token);
                 });
        },
        [take_snapshot, advice = access.advice](const HttpRequest& request) {
          return route_http_request(request, advice, take_snapshot);
        },
        certificate);
  } catch (const Error& error) {
    throw Error(within(subject, error.status()));
  }
}

}  // namespace shardwire

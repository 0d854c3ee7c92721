#include "actors/monitor/metrics_endpoint.hpp"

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

HttpResponse route_http_request(const HttpRequest& request, const MetricsSource& take_snapshot) {
  if (request.path == "/health") return health_response(take_snapshot(), request.is_authorized);
  if (request.path != "/metrics" && request.path != "/survey")
    return {404, "ask for /metrics or /health\n"};
  if (!request.is_authorized) {
    HttpResponse refusal{401, "give the job's token as a bearer token\n"};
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

}  // namespace

std::unique_ptr<HttpServer> start_metrics_server(const Settings& settings,
                                                 const MetricsSource& take_snapshot) {
  const Address wanted = parse_address(*settings.metrics).value();
  const std::string subject = "cannot serve metrics on " + *settings.metrics;
  if (wanted.scheme != "tcp") fail(Code::invalid_argument, "{}: give a plain HOST:PORT", subject);
  const bool is_open = wanted.is_loopback() || *settings.insecure;
  if (!is_open && settings.token->empty()) {
    fail(Code::invalid_argument,
         "{}: other hosts could reach it, so set SHARDWIRE_TOKEN or pass --insecure", subject);
  }
  try {
    return std::make_unique<HttpServer>(
        wanted,
        [is_open, token = *settings.token](std::string_view authorization) {
          return is_open || has_bearer_token(authorization, token);
        },
        [take_snapshot](const HttpRequest& request) {
          return route_http_request(request, take_snapshot);
        });
  } catch (const Error& error) {
    throw Error(within(subject, error.status()));
  }
}

}  // namespace shardwire

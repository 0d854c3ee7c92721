#include "actors/monitor/metrics_endpoint.hpp"

#include <future>

#include "actors/monitor/prometheus.hpp"
#include "proto/failure.hpp"
#include "transport/http/bearer_token.hpp"
#include "transport/http/http_server.hpp"

namespace shardwire {
namespace {

wire::Survey take_survey(const Mailbox& census) {
  SurveyWanted wanted;
  std::future<wire::Survey> survey = wanted.survey.get_future();
  census.send(std::move(wanted));
  return survey.get();
}

HttpResponse health_response(const wire::Survey& survey, bool shows_reasons) {
  if (survey.troubles().empty()) return {200, "healthy\n"};
  HttpResponse response{503, "unhealthy\n"};
  if (!shows_reasons) return response;
  for (const std::string& trouble : survey.troubles()) response.body += trouble + "\n";
  return response;
}

HttpResponse route_http_request(const HttpRequest& request, const Mailbox& census) {
  if (request.path == "/health") return health_response(take_survey(census), request.is_authorized);
  if (request.path != "/metrics" && request.path != "/survey")
    return {404, "ask for /metrics or /health\n"};
  if (!request.is_authorized) {
    HttpResponse refusal{401, "give the job's token as a bearer token\n"};
    refusal.headers["WWW-Authenticate"] = "Bearer";
    return refusal;
  }
  const wire::Survey survey = take_survey(census);
  if (request.path == "/survey")
    return {200, survey.SerializeAsString(), {{"Content-Type", "application/x-protobuf"}}};
  return {200, as_metrics(survey), {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

}  // namespace

MetricsEndpoint::MetricsEndpoint(const Settings& settings, const Mailbox& census) {
  const Address wanted = parse_address(*settings.metrics).value();
  const std::string subject = "cannot serve metrics on " + *settings.metrics;
  if (wanted.scheme != "tcp") fail(Code::invalid_argument, "{}: give a plain HOST:PORT", subject);
  const bool is_open = wanted.is_loopback() || *settings.insecure;
  if (!is_open && settings.token->empty()) {
    fail(Code::invalid_argument,
         "{}: other hosts could reach it, so set SHARDWIRE_TOKEN or pass --insecure", subject);
  }
  try {
    server_ = std::make_unique<HttpServer>(
        wanted,
        [is_open, token = *settings.token](std::string_view authorization) {
          return is_open || has_bearer_token(authorization, token);
        },
        [census](const HttpRequest& request) { return route_http_request(request, census); });
  } catch (const Error& error) {
    throw Error(within(subject, error.status()));
  }
}

MetricsEndpoint::~MetricsEndpoint() = default;

std::string MetricsEndpoint::address() const { return to_string(server_->address()); }

}  // namespace shardwire

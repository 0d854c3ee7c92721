#include "actors/monitor/metrics_endpoint.hpp"

#include <httplib.h>
#include <openssl/crypto.h>

#include <csignal>

#include "actors/monitor/prometheus.hpp"
#include "proto/failure.hpp"

// From <resolv.h>. It would strike `Batch::ADD` in a file that is compiled with this one.
#undef ADD

namespace shardwire {
namespace {

constexpr int http_threads = 4;
constexpr int patience_seconds = 1;

/// Its constructor has the whole process ignore SIGPIPE, which is the host program's to decide.
std::unique_ptr<httplib::Server> make_server() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  struct sigaction before{};
  sigaction(SIGPIPE, nullptr, &before);
  auto server = std::make_unique<httplib::Server>();
  sigaction(SIGPIPE, &before, nullptr);

  server->new_task_queue = [] { return new httplib::ThreadPool(http_threads); };
  server->set_keep_alive_max_count(1).set_keep_alive_timeout(patience_seconds);
  server->set_read_timeout(patience_seconds).set_payload_max_length(0);
  server->set_socket_options([](int socket) {  // Its own would let two jobs share a port.
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  return server;
}

wire::Survey take_survey(const Mailbox& census) {
  SurveyWanted wanted;
  std::future<wire::Survey> survey = wanted.survey.get_future();
  census.send(std::move(wanted));
  return survey.get();
}

/// An empty `secret` admits all.
void add_routes(httplib::Server& server, const Mailbox& census, const std::string& secret) {
  const auto admits = [secret, expected = "Bearer " + secret](const httplib::Request& request) {
    const std::string given = request.get_header_value("Authorization");
    return secret.empty() || (given.size() == expected.size() &&
                              CRYPTO_memcmp(given.data(), expected.data(), given.size()) == 0);
  };
  const auto add = [&](const char* path, const char* type, const auto& render) {
    server.Get(path, [=](const httplib::Request& request, httplib::Response& response) {
      if (admits(request)) return response.set_content(render(take_survey(census)), type);
      response.status = 401;
      response.set_header("WWW-Authenticate", "Bearer");
      response.set_content("give the job's token as a bearer token\n", "text/plain");
    });
  };
  add("/metrics", "text/plain; version=0.0.4; charset=utf-8", &as_metrics);
  add("/survey", "application/x-protobuf",
      [](const wire::Survey& it) { return it.SerializeAsString(); });
  server.Get("/health", [=](const httplib::Request& request, httplib::Response& response) {
    const wire::Survey survey = take_survey(census);
    response.status = survey.troubles().empty() ? 200 : 503;
    std::string text = survey.troubles().empty() ? "healthy\n" : "unhealthy\n";
    for (const std::string& trouble : survey.troubles())
      text += admits(request) ? trouble + "\n" : "";
    response.set_content(text, "text/plain; charset=utf-8");
  });
}

}  // namespace

MetricsEndpoint::MetricsEndpoint(const Settings& settings, const Mailbox& census)
    : address_(parse_address(*settings.metrics).value()), server_(make_server()) {
  const std::string subject = "cannot serve metrics on " + *settings.metrics;
  if (address_.scheme != "tcp") fail(Code::invalid_argument, "{}: give a plain HOST:PORT", subject);
  const bool is_open = address_.is_loopback() || *settings.insecure;
  if (!is_open && settings.token->empty()) {
    fail(Code::invalid_argument,
         "{}: other hosts could reach it, so set SHARDWIRE_TOKEN or pass --insecure", subject);
  }
  add_routes(*server_, census, is_open ? "" : *settings.token);

  errno = EADDRNOTAVAIL;  // A name that does not resolve sets none.
  int port = address_.port;
  if (port == 0) {
    port = server_->bind_to_any_port(address_.host);
  } else if (!server_->bind_to_port(address_.host, port)) {
    port = -1;
  }
  if (port < 0) throw Error(system_failure(subject));
  address_.port = static_cast<std::uint16_t>(port);

  listener_ = std::async(std::launch::async, [this] {
    sigset_t all;  // Its pool's threads inherit this, so a client that hangs up kills nobody.
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    server_->listen_after_bind();
  });
}

// Stopping does nothing before the thread has begun to listen.
MetricsEndpoint::~MetricsEndpoint() {
  const auto has_ended = [this] {
    return listener_.wait_for(std::chrono::microseconds(100)) == std::future_status::ready;
  };
  while (!server_->is_running() && !has_ended()) {
  }
  server_->stop();
  listener_.wait();
}

}  // namespace shardwire

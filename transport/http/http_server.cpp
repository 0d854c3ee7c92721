#include "transport/http/http_server.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <thread>

#include "proto/failure.hpp"
#include "storage/memory/descriptor.hpp"
#include "transport/http/http_connection.hpp"

namespace shardwire {
namespace {

using HttpAcceptor = boost::asio::ip::tcp::acceptor;

/// Threads started in this object's scope block all signals, leaving them to the host program.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Listens on the first of the host's addresses that works. Throws boost::system::system_error.
HttpAcceptor listen_for_http(boost::asio::io_context& io, const Address& address) {
  using Resolver = boost::asio::ip::tcp::resolver;
  boost::system::error_code error;
  for (const auto& entry :
       Resolver(io).resolve(address.host, std::to_string(address.port), Resolver::passive)) {
    HttpAcceptor acceptor(io);
    if (acceptor.open(entry.endpoint().protocol(), error)) continue;
    fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
    acceptor.set_option(HttpAcceptor::reuse_address(true));
    if (entry.endpoint().address().is_v6()) acceptor.set_option(boost::asio::ip::v6_only(false));
    if (acceptor.bind(entry.endpoint(), error)) continue;
    acceptor.listen();
    acceptor.non_blocking(true);
    return acceptor;
  }
  throw boost::system::system_error(error);
}

/// Throws `Error`.
std::shared_ptr<boost::asio::ssl::context> load_certificate(const HttpCertificate& files) {
  using boost::asio::ssl::context;
  auto tls = std::make_shared<context>(context::tls_server);
  SSL_CTX_set_min_proto_version(tls->native_handle(), TLS1_2_VERSION);
  // Otherwise OpenSSL would ask for the password of an encrypted key on the terminal.
  tls->set_password_callback([](std::size_t, context::password_purpose) { return std::string(); });
  boost::system::error_code error;
  if (tls->use_certificate_chain_file(files.chain, error))
    fail(Code::invalid_argument, "{:?} is no readable PEM certificate: {}", files.chain,
         error.message());
  if (tls->use_private_key_file(files.key, context::pem, error) ||
      SSL_CTX_check_private_key(tls->native_handle()) != 1)
    fail(Code::invalid_argument, "{:?} has no readable, unencrypted PEM key that fits {:?}",
         files.key, files.chain);
  return tls;
}

}  // namespace

/// Only the socket thread changes this state. Pool threads call `handler_` and post the result.
class HttpServer::State {
 public:
  State(const Address& address, Authorizer authorizer, Handler handler,
        std::optional<HttpCertificate> certificate)
      : certificate_(std::move(certificate)),
        tls_(certificate_ ? load_certificate(*certificate_) : nullptr),
        authorizer_(std::move(authorizer)),
        handler_(std::move(handler)),
        acceptor_(listen_for_http(io_, address)),
        local_(acceptor_.local_endpoint()) {
    await_client();
    socket_thread_ = std::thread([this] { run(); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    io_.stop();
    socket_thread_.join();
    shutdown(acceptor_.native_handle(), SHUT_RDWR);  // A forked child may hold it open.
  }

  std::uint16_t port() const { return local_.port(); }

 private:
  struct EqualRequests {
    HttpRequest request;
    std::vector<std::shared_ptr<HttpConnection>> clients{};
  };

  void run() {
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception&) {
        continue;  // Most likely out of memory. One client is dropped, and the others carry on.
      }
    }
  }

  void await_client() {
    acceptor_.async_wait(HttpAcceptor::wait_read, [this](const boost::system::error_code&) {
      if (Descriptor client; try_to_accept(client)) {
        await_client();
        if (client) serve(std::move(client));
      } else {  // Trying again at once would spin.
        pause_.expires_after(std::chrono::milliseconds(10));
        pause_.async_wait([this](const boost::system::error_code&) { await_client(); });
      }
    });
  }

  /// Returns false if there is no room for a client. On true, an empty `client` means try again.
  bool try_to_accept(Descriptor& client) {
    std::erase_if(connections_, [](const auto& weak) {
      const auto connection = weak.lock();
      return !connection || !connection->is_open();
    });
    if (connections_.size() >= max_connections && !drop_slowest_client()) return false;
    client = Descriptor(accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
    if (client || errno == EAGAIN || errno == ECONNABORTED) return true;
    return (errno == EMFILE || errno == ENFILE) && drop_slowest_client();
  }

  /// Closes the connection that has kept the server waiting longest. False if none is doing so.
  bool drop_slowest_client() {
    const auto since = [](const auto& weak) { return weak.lock()->waiting_since(); };
    const auto slowest = std::ranges::min_element(connections_, {}, since);
    if (slowest == connections_.end() || since(*slowest) == HttpConnection::TimePoint::max())
      return false;
    slowest->lock()->close();
    return true;
  }

  void serve(Descriptor client) {
    boost::asio::ip::tcp::socket socket(io_, local_.protocol(), client.get());
    client.release();
    // While a renewal has replaced only one of the two files, the last certificate stays.
    if (certificate_)
      std::ignore = status_of_running([&] { tls_ = load_certificate(*certificate_); });
    const auto connection = std::make_shared<HttpConnection>(std::move(socket), tls_);
    connections_.push_back(connection);
    connection->read_request([this](std::shared_ptr<HttpConnection> from, std::string_view path,
                                    std::string_view authorization) {
      const HttpRequest request{std::string(path), authorizer_(authorization)};
      auto equal = std::ranges::find(queue_, request, &EqualRequests::request);
      if (equal == queue_.end()) equal = queue_.insert(equal, {request});
      equal->clients.push_back(std::move(from));
      start_next_handler();
    });
  }

  void start_next_handler() {
    if (queue_.empty() || busy_threads_ == handler_threads) return;
    boost::asio::post(pool_, [this, batch = std::move(queue_.front())]() mutable {
      const auto response = std::make_shared<const HttpResponse>(call_handler(batch.request));
      boost::asio::post(io_, [this, response, clients = std::move(batch.clients)] {
        --busy_threads_;
        start_next_handler();
        for (const auto& client : clients) client->respond(response);
      });
    });
    queue_.pop_front();
    ++busy_threads_;
  }

  HttpResponse call_handler(const HttpRequest& request) const {
    try {
      return handler_(request);
    } catch (const std::exception& error) {
      return {500, std::string(error.what()) + "\n"};
    }
  }

  std::optional<HttpCertificate> certificate_;
  std::shared_ptr<boost::asio::ssl::context> tls_;
  Authorizer authorizer_;
  Handler handler_;
  boost::asio::io_context io_;
  HttpAcceptor acceptor_;
  boost::asio::ip::tcp::endpoint local_;
  boost::asio::steady_timer pause_{io_};
  std::vector<std::weak_ptr<HttpConnection>> connections_;  // Owned by their pending operations.
  std::deque<EqualRequests> queue_;
  std::size_t busy_threads_ = 0;
  boost::asio::thread_pool pool_{handler_threads};  // Joined before the members above die.
  std::thread socket_thread_;
};

HttpServer::HttpServer(const Address& address, Authorizer authorizer, Handler handler,
                       std::optional<HttpCertificate> certificate)
    : address_(address) {
  const BlockedSignals blocked;
  try {
    state_ = std::make_unique<State>(address, std::move(authorizer), std::move(handler),
                                     std::move(certificate));
  } catch (const boost::system::system_error& error) {
    throw Error({Code::system_error, error.code().message()});
  }
  address_.port = state_->port();
}

HttpServer::~HttpServer() = default;

}  // namespace shardwire

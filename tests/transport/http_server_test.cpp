#include "transport/http/http_server.hpp"

#include <arpa/inet.h>
#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <thread>

#include "storage/memory/descriptor.hpp"

namespace shardwire {
namespace {

struct HttpServing : testing::Test {
  HttpResponse answer(const HttpRequest& request) {
    ++calls;
    if (request.path == "/large") return {200, std::string(std::size_t{16} << 20U, 'x')};
    if (request.path == "/throw") throw std::runtime_error("no luck");
    if (request.path == "/blocked") opened.wait();
    return {200, "page " + request.path};
  }

  Descriptor client_that_sent(std::string_view text) const {
    Descriptor client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in to{AF_INET, htons(server.address().port), {htonl(INADDR_LOOPBACK)}, {}};
    EXPECT_EQ(connect(client.get(), reinterpret_cast<const sockaddr*>(&to), sizeof to), 0);
    EXPECT_EQ(send(client.get(), text.data(), text.size(), MSG_NOSIGNAL), std::ssize(text));
    return client;
  }

  static std::string read_to_end(const Descriptor& client) {
    std::string all;
    std::array<char, 65'536> block{};
    while (true) {
      const ssize_t received = recv(client.get(), block.data(), block.size(), 0);
      if (received <= 0) return all;
      all.append(block.data(), received);
    }
  }

  std::string response_to(const std::string& start) const {
    return read_to_end(client_that_sent(start + " HTTP/1.1\r\n\r\n"));
  }

  std::promise<void> gate;
  std::shared_future<void> opened = gate.get_future();
  std::atomic<std::size_t> requests = 0;
  std::atomic<std::size_t> calls = 0;
  HttpServer server{{"tcp", "127.0.0.1", 0},
                    [this](std::string_view) { return ++requests != 0; },
                    [this](const HttpRequest& request) { return answer(request); }};
};

TEST_F(HttpServing, AnswersGetAndHeadAndRefusesTheRest) {
  using testing::AllOf, testing::EndsWith, testing::HasSubstr, testing::StartsWith;
  EXPECT_THAT(response_to("GET /a?b=c"),
              AllOf(StartsWith("HTTP/1.1 200 OK\r\n"), EndsWith("\r\n\r\npage /a")));
  EXPECT_THAT(response_to("HEAD /a"), AllOf(HasSubstr("Length: 7\r\n"), EndsWith("\r\n\r\n")));
  EXPECT_THAT(response_to("GET /throw"), AllOf(StartsWith("HTTP/1.1 500"), EndsWith("no luck\n")));
  EXPECT_THAT(response_to("POST /a"), StartsWith("HTTP/1.1 405"));
  EXPECT_THAT(response_to("\x01"), StartsWith("HTTP/1.1 400"));
  EXPECT_THAT(response_to("GET /" + std::string(62 << 10, 'a')), StartsWith("HTTP/1.1 400"));
}

TEST_F(HttpServing, ClientsThatDoNotReadHoldNoThread) {
  std::vector<Descriptor> clients;
  for (std::size_t i = 0; i <= HttpServer::handler_threads; ++i) {
    clients.push_back(client_that_sent("GET /large HTTP/1.1\r\n\r\n"));
    char first = 0;
    ASSERT_EQ(recv(clients.back().get(), &first, 1, 0), 1);
  }
  EXPECT_THAT(response_to("GET /a"), testing::EndsWith("page /a"));
  EXPECT_GT(read_to_end(clients.front()).size(), 16 << 20);  // The server did not drop it.
}

TEST_F(HttpServing, WaitingRequestsShareAHandlerAndAreNeverDropped) {
  std::vector<Descriptor> clients;
  const auto ask = [&] { clients.push_back(client_that_sent("GET /blocked HTTP/1.1\r\n\r\n")); };
  while (clients.size() < HttpServer::max_connections) {
    ask();
    while (requests < clients.size()) std::this_thread::yield();
  }
  ask();  // There is no room for this one yet.
  gate.set_value();
  for (const Descriptor& client : clients)
    EXPECT_THAT(read_to_end(client), testing::EndsWith("page /blocked"));
  EXPECT_LE(calls, HttpServer::handler_threads + 2);
}

}  // namespace
}  // namespace shardwire

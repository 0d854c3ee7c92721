// `shardwire bench`, with pulls also timed as Redis MGETs. Starts its own redis-server.
#include <hiredis/hiredis.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "../child.hpp"
#include "suite.hpp"

namespace shardwire::bench::redis {
namespace {

using Connection = std::unique_ptr<redisContext, decltype(&redisFree)>;
using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

void serve(const MessageSocket& parent) {
  // Redis cannot pick a free port. `probe` stays bound, so that no other process takes this one.
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  require(setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0, "setsockopt");
  const std::string port = std::to_string(bind_to_loopback(probe));
  parent.send_text(port);
  execlp("redis-server", "redis-server", "--bind", "127.0.0.1", "--port", port.c_str(), "--save",
         "", "--logfile", "/dev/null", nullptr);
  require(false, "redis-server");
}

Connection connect(int port) {
  for (int attempt = 0; attempt < 500; ++attempt) {
    Connection connection(redisConnect("127.0.0.1", port), redisFree);
    if (connection && connection->err == 0) return connection;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  throw std::runtime_error("redis-server did not start");
}

class Redis final : public Contender {
 public:
  explicit Redis(TableShape shape)
      : row_bytes_(shape.dim * sizeof(float)), link_(connect(std::stoi(server_.first_message()))) {
    const std::vector<float> ones(shape.dim, 1.0F);
    for_each_batch(shape.rows, [&](std::span<const Key> keys) { send("MSET", keys, ones.data()); });
  }

  void call(Operation /*only_pull*/, std::span<const Key> keys, std::span<float> values) override {
    const Reply reply = send("MGET", keys, nullptr);
    auto* out = reinterpret_cast<char*>(values.data());
    for (const redisReply* row : std::span(reply->element, reply->elements)) {
      out = std::copy_n(row->str, std::min(row->len, row_bytes_), out);
    }
  }

 private:
  Reply send(const char* command, std::span<const Key> keys, const float* row) {
    arguments_ = {command};
    sizes_ = {std::strlen(command)};
    const auto add = [this](const void* bytes, std::size_t size) {
      arguments_.push_back(static_cast<const char*>(bytes));
      sizes_.push_back(size);
    };
    for (const Key& key : keys) {
      add(&key, sizeof key);
      if (row != nullptr) add(row, row_bytes_);
    }
    Reply reply(
        static_cast<redisReply*>(redisCommandArgv(link_.get(), static_cast<int>(sizes_.size()),
                                                  arguments_.data(), sizes_.data())),
        freeReplyObject);
    if (!reply || reply->type == REDIS_REPLY_ERROR)
      throw std::runtime_error("a Redis command failed");
    return reply;
  }

  std::size_t row_bytes_;
  Child server_{serve};
  Connection link_;
  std::vector<const char*> arguments_;
  std::vector<std::size_t> sizes_;
};

}  // namespace

void run(Options options) {
  options.peer_name = "redis";
  options.make_peer = [](TableShape shape) { return std::make_unique<Redis>(shape); };
  bench::run(options);
}

}  // namespace shardwire::bench::redis

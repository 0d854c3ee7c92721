#include "actors/runtime/real_platform.hpp"

#include <shardwire/broker/asio_loop.hpp>

#include <condition_variable>
#include <thread>

#include "actors/actor/addresses.hpp"
#include "actors/config/settings.hpp"
#include "actors/config/user_token.hpp"
#include "proto/failure.hpp"
#include "transport/local/local_broker.hpp"
#include "transport/rdma/rdma_broker.hpp"
#include "transport/shm/shm_broker.hpp"
#include "transport/tcp/tcp_broker.hpp"

namespace shardwire {
namespace {

class ThreadPool final : public Pool {
 public:
  void run(Task task) override {
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    has_task_.notify_one();
  }

 private:
  void serve(const std::stop_token& stop) {
    while (true) {
      std::unique_lock lock(mutex_);
      has_task_.wait(lock, stop, [this] { return !tasks_.empty(); });
      if (stop.stop_requested()) return;
      const Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any has_task_;
  std::deque<Task> tasks_;
  std::jthread thread_;
};

/// Null without `encrypt`.
std::shared_ptr<const TlsKeys> tls_keys_for(const Settings& settings) {
  if (!*settings.encrypt) return nullptr;
  for (const std::string_view scheme : unencrypted_schemes) {
    const std::string prefix = fmt::format("{}:", scheme);
    if (*settings.transport == scheme || settings.listen->starts_with(prefix) ||
        settings.scheduler->starts_with(prefix))
      fail(Code::invalid_argument, "{} links cannot be encrypted; choose another transport",
           scheme);
  }
  const std::vector<std::string> tokens = tokens_in(settings);
  if (tokens.empty())
    fail(Code::invalid_argument,
         "`encrypt` takes its keys from the job's token, so set SHARDWIRE_TOKEN on all nodes");
  return make_tls_keys(tokens);
}

}  // namespace

Platform real_platform(const Settings& settings, const Extensions& extensions) {
  const Settings all = resolve(settings).value();
  const RdmaOptions options{*all.rdma_device, static_cast<std::uint8_t>(*all.rdma_traffic_class)};
  return {
      .make_loop =
          [options, keys = tls_keys_for(all), listeners = std::make_shared<InProcessListeners>(),
           make_custom = detail::Additions::of(extensions).make_broker] {
            auto loop = std::make_unique<AsioLoop>();
            loop->add_broker("tcp", make_tcp_broker(*loop, keys));
            loop->add_broker("shm", make_shm_broker(*loop));
            loop->add_broker("rdma", make_rdma_broker(*loop, options));
            loop->add_broker("local", make_local_broker(*loop, listeners));
            if (make_custom) loop->add_broker("custom", make_custom(*loop));
            return loop;
          },
      .make_pool = [](Loop&) { return std::make_unique<ThreadPool>(); },
      .disk = real_disk(),
      .extensions = extensions,
      .measure_memory = [] { return read_free_memory(); }};
}

}  // namespace shardwire

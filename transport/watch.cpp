#include "transport/watch.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>

namespace shardwire {

struct Watch::Waiter : boost::asio::posix::stream_descriptor {
  using basic_stream_descriptor::basic_stream_descriptor;
};

Watch::Watch(AsioLoop& loop, int descriptor)
    : waiter_(std::make_shared<Waiter>(loop.io(), descriptor)) {
  waiter_->native_non_blocking(true);
}

Watch::~Watch() { waiter_->release(); }

void Watch::when_readable(Task task) {
  waiter_->async_wait(Waiter::wait_read,
                      [alive = std::weak_ptr(waiter_), task = std::move(task)](const auto&) {
                        if (!alive.expired()) task();
                      });
}

}  // namespace shardwire

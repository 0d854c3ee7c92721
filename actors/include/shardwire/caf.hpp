// Delivers the results of calls to your own CAF actors. Compile against the CAF version that
// Shardwire was built with, and link `CAF::core`.
#pragma once

#include <shardwire/worker.hpp>

#include <caf/actor.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/send.hpp>

namespace shardwire {

/// The message that `call_for` sends when its call has ended.
template <class AnyRpc = Rpc>
struct Ended {
  std::shared_ptr<const AnyRpc> rpc;  ///< Null if `start` threw.
  Status status;
};

/// Runs `start` on the worker's loop, without blocking. `start` must make one call and return its
/// Rpc. When the call ends, `receiver` gets an `Ended` for that type of Rpc, followed by `extras`.
/// `start` is kept alive until then, so it may own the call's buffers. If the `in_flight_bytes`
/// budget is used up, the call fails with `busy` instead of waiting.
///
///     sw::call_for(self, worker, [=] { return items.pull(keys, *rows); }, rows);
template <class Start, class... Extras>
void call_for(const caf::actor& receiver, const Worker& worker, Start start,
              const Extras&... extras) {
  using AnyRpc = std::invoke_result_t<Start&>;
  worker.post([=, kept = std::make_shared<Start>(std::move(start))] {
    const auto tell = [=](std::shared_ptr<const AnyRpc> rpc, Status status) {
      caf::anon_send(receiver, Ended<AnyRpc>{std::move(rpc), std::move(status)}, extras...);
    };
    try {
      const auto rpc = std::make_shared<const AnyRpc>((*kept)());
      rpc->then([tell, rpc, kept](Status status) { tell(rpc, std::move(status)); });
    } catch (const Error& error) {
      tell(nullptr, error.status());
    } catch (const std::exception& error) {
      tell(nullptr, {Code::invalid_argument, error.what()});
    }
  });
}

}  // namespace shardwire

// These messages never leave the process. A hook can forward its event as an `sw::Event`.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(shardwire::Event)
template <class AnyRpc>
struct caf::allowed_unsafe_message_type<shardwire::Ended<AnyRpc>> : std::true_type {};

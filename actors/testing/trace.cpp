#include "actors/testing/trace.hpp"

#include <fmt/core.h>

#include "storage/schema/overloaded.hpp"

namespace shardwire {
namespace {

constexpr std::size_t max_events = 200;
constexpr std::size_t max_header_text = 200;

}  // namespace

void Trace::add(Time time, Event event) {
  events_.emplace_back(time, std::move(event));
  if (events_.size() <= max_events) return;
  events_.pop_front();
  ++forgotten_;
}

std::string Trace::render(std::uint64_t seed) const {
  std::string text = fmt::format("Replay with SHARDWIRE_SEED={}. Events, after {} earlier ones:\n",
                                 seed, forgotten_);
  for (const auto& [time, event] : events_) {
    const std::string line = match(
        event, [](const std::string& fault) { return "** " + fault; },
        [](const std::shared_ptr<SimMessage>& message) {
          wire::Header header = message->frame.header;
          header.clear_patience_us();
          if (header.has_hello()) header.mutable_hello()->clear_challenge();
          if (header.has_proof()) header.set_proof("");
          return fmt::format("{} -> {}  {}", message->from, message->to,
                             header.ShortDebugString().substr(0, max_header_text));
        });
    text +=
        fmt::format("{:12.6f}  {}\n", std::chrono::duration<double>(time - Time()).count(), line);
  }
  return text;
}

}  // namespace shardwire

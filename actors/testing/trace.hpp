#pragma once

#include <deque>
#include <variant>

#include "transport/sim/network.hpp"

namespace shardwire {

/// The most recent messages and faults of a simulation, for the report of a failed test.
class Trace {
 public:
  using Event = std::variant<std::string, std::shared_ptr<SimMessage>>;

  void add(Time time, Event event);
  std::string render(std::uint64_t seed) const;

 private:
  std::deque<std::pair<Time, Event>> events_;
  std::size_t forgotten_ = 0;
};

}  // namespace shardwire

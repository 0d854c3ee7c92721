#include "transport/sim/network.hpp"

#include "transport/sim/sim_link.hpp"

namespace shardwire {

std::unique_ptr<Broker> Network::make_broker(Loop& loop, const std::shared_ptr<SimNode>& node) {
  nodes_[&loop] = node;
  return listeners_.make_broker(loop, [this, &loop](const Address& address) {
    auto link = std::make_shared<SimLink>(*this, loop);
    link->dial(address);
    return link;
  });
}

void Network::reschedule(SimMessage& message, Time leaves) {
  message.leaves = leaves;
  if (const auto link = message.link.lock()) link->resume();
}

void Network::drop(const SimMessage& message) {
  if (const auto link = message.link.lock()) link->reset();
}

bool Network::inject(const std::string& from, const std::string& to, const Frame& frame) {
  const auto all = links();
  const auto newest = std::find_if(all.rbegin(), all.rend(), [&](const auto& link) {
    return link->is_open() && link->connects(from, to);
  });
  if (newest != all.rend()) (*newest)->send(frame);
  return newest != all.rend();
}

void Network::reset(const std::string& a, const std::string& b) {
  for (const auto& link : links()) {
    if (link->connects(a, b) || link->connects(b, a)) link->reset();
  }
}

void Network::blackhole(const std::string& a, const std::string& b) {
  for (const auto& link : links()) {
    if (link->connects(a, b) || link->connects(b, a)) link->blackhole();
  }
}

void Network::heal() {
  partitions_.clear();
  resume();
}

void Network::resume() {
  for (const auto& link : links()) link->resume();
}

void Network::add(const std::shared_ptr<SimLink>& link) {
  if (links_.size() == links_.capacity()) {
    std::erase_if(links_, [](const auto& weak) { return weak.expired(); });
    links_.reserve(2 * links_.size());
  }
  links_.push_back(link);
}

std::vector<std::shared_ptr<SimLink>> Network::links() {
  std::vector<std::shared_ptr<SimLink>> alive;
  for (const auto& weak : links_) {
    if (auto link = weak.lock()) alive.push_back(std::move(link));
  }
  return alive;
}

bool Network::separates(const std::string& from, const std::string& to) const {
  return !partitions_.empty() && partitions_.contains({from, to});
}

}  // namespace shardwire

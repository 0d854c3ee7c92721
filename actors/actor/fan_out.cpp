#include "actors/actor/fan_out.hpp"

namespace shardwire {

std::vector<FanOut::Ask> FanOut::ask_all(const std::vector<PeerId>& peers,
                                         const wire::Header& request) {
  std::vector<Ask> asks;
  asks.reserve(peers.size());
  for (const PeerId peer : peers) asks.push_back({peer, request});
  return asks;
}

std::uint64_t FanOut::start(std::vector<Ask> asks, Then then) {
  Round round{{}, Replies(asks.size()), std::move(then)};
  if (asks.empty()) {
    round.then(round.replies);
    return 0;
  }
  const std::uint64_t id = ++last_id_;
  for (std::size_t i = 0; i < asks.size(); ++i) {
    round.awaited[i] = asks[i].peer;
    endpoint_.request(asks[i].peer, {.frame = {std::move(asks[i].request)}, .tag = {id, i}});
  }
  open_[id] = std::move(round);
  return id;
}

std::string FanOut::awaited(std::uint64_t id) const {
  const auto found = open_.find(id);
  if (found == open_.end()) return "a node";
  return endpoint_.describe(found->second.awaited.begin()->second).name;
}

void FanOut::on(Reply& reply) {
  const auto found = open_.find(reply.tag.call);
  if (found == open_.end()) return;
  const std::size_t part = reply.tag.part;
  found->second.awaited.erase(part);
  found->second.replies[part] = std::move(reply);
  if (!found->second.awaited.empty()) return;
  Round round = std::move(open_.extract(found).mapped());
  round.then(round.replies);
}

}  // namespace shardwire

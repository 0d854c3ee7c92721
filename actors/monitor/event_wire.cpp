#include <algorithm>
#include <array>

#include "actors/monitor/monitor.hpp"
#include "actors/protocol/replication.hpp"
#include "proto/failure.hpp"
#include "storage/schema/overloaded.hpp"

namespace shardwire {

wire::Event to_wire(const Event& event) {
  wire::Event message;
  message.set_kind(static_cast<std::uint32_t>(event.index()));
  const auto write = [&](const NodeId& node, const std::string& name, const Status& status) {
    message.set_role(static_cast<std::uint32_t>(node.role));
    message.set_rank(node.rank);
    message.set_name(name);
    if (!status.ok()) *message.mutable_status() = to_wire(status);
  };
  match(
      event, [&](const NodeJoined& e) { write(e.node, "", {}); },
      [&](const NodeLeft& e) { write(e.node, "", e.cause); },
      [&](const NodeSuspected& e) { write(e.node, "", e.cause); },
      [&](const BarrierEntered& e) { write(e.node, e.name, {}); },
      [&](const BarrierReleased& e) { write({}, e.name, e.status); },
      [&](const CheckpointSaved& e) {
        write({}, e.folder, {});
        message.set_generation(e.generation);
      },
      [&](const ShardFailedOver& e) {
        write(e.node, "", e.cause);
        message.set_shard(shard_id(e.shard));
        message.set_new_server(e.new_server);
      },
      [](const auto& /*node_local*/) {});
  return message;
}

std::optional<Event> from_wire(const wire::Event& message) {
  const NodeId node{static_cast<Role>(message.role()), static_cast<int>(message.rank())};
  const Status status = message.has_status() ? from_wire(message.status()) : Status();
  const std::string& name = message.name();
  const std::array<Event, 7> kinds{
      NodeJoined{node},
      NodeLeft{node, status},
      NodeSuspected{node, status},
      BarrierEntered{name, node},
      BarrierReleased{name, status},
      CheckpointSaved{name, message.generation()},
      ShardFailedOver{
          {node, status}, home_of(message.shard()), static_cast<int>(message.new_server())}};
  const auto* found = std::ranges::find(kinds, message.kind(), &Event::index);
  return found == kinds.end() ? std::nullopt : std::optional(*found);
}

}  // namespace shardwire

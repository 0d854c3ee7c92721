#include "actors/shard/shard_host.hpp"

#include "actors/actor/addresses.hpp"

namespace shardwire {

PeerId ShardHost::peer_for(const wire::Roster::Shard& host) {
  if (dialed_.empty()) endpoint.redial_stalled_links(std::chrono::seconds(5));
  Dialed& dialed = dialed_[{host.server(), host.index()}];
  // Revision 0 means that no link has come up. If none will, it is safe to dial anew.
  if (dialed.peer != 0 &&
      (dialed.server_id != host.server_id() ||
       (endpoint.describe(dialed.peer).revision == 0 && endpoint.describe(dialed.peer).has_ended)))
    endpoint.expel(std::exchange(dialed.peer, 0), {Code::unreachable, "it was replaced"});
  if (dialed.peer == 0)
    dialed = {connect_to_shard(endpoint, host, context).value(), host.server_id()};
  return dialed.peer;
}

}  // namespace shardwire

#!/usr/bin/env bash
# Runs a Python script under torchrun on two hosts, which are network namespaces on one cable.
set -euo pipefail
if (($$ != 1)); then
  exec unshare --user --map-root-user --net --mount --pid --fork --kill-child "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs none /run

ip netns add host0
ip netns add host1
ip link add eth0 netns host0 type veth peer name eth0 netns host1
for host in 0 1; do
  ip -n "host$host" address add "10.2.0.1$host/24" dev eth0
  ip -n "host$host" link set eth0 up
  ip -n "host$host" link set lo up
done

export SHARDWIRE_TOKEN=secret SHARDWIRE_LOG_LEVEL=info
nodes=()
for host in 0 1; do
  ip netns exec "host$host" python -m torch.distributed.run --nnodes 2 --node_rank $host \
    --master_addr 10.2.0.10 "$@" &
  nodes+=($!)
done
for node in "${nodes[@]}"; do wait "$node"; done

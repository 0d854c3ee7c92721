#!/usr/bin/env bash
# Runs a Python script under torchrun on two hosts, which are network namespaces on one cable.
# With `--each COMMAND` it runs a shell command on each instead, with HOST set to 0 or 1.
# Host 0 is also called `head4` and `head6`, and each name has only that kind of address.
set -euo pipefail
if (($$ != 1)); then
  exec unshare --user --map-root-user --net --mount --pid --fork --kill-child "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs none /run
printf '%s\n' "127.0.0.1 localhost $HOSTNAME" '10.2.0.10 head4' 'fd00::10 head6' >/run/hosts
mount --bind /run/hosts /etc/hosts

ip netns add host0
ip netns add host1
ip link add eth0 netns host0 type veth peer name eth0 netns host1
for host in 0 1; do
  ip -n "host$host" address add "10.2.0.1$host/24" dev eth0
  ip -n "host$host" address add "fd00::1$host/64" dev eth0 nodad
  ip -n "host$host" link set eth0 up
  ip -n "host$host" link set lo up
done

export SHARDWIRE_TOKEN=secret SHARDWIRE_LOG_LEVEL=info
nodes=()
for host in 0 1; do
  if [[ $1 == --each ]]; then
    HOST=$host ip netns exec "host$host" sh -c "$2" &
  else
    ip netns exec "host$host" python -m torch.distributed.run --nnodes 2 --node_rank $host \
      --master_addr 10.2.0.10 "$@" &
  fi
  nodes+=($!)
done
for node in "${nodes[@]}"; do wait "$node"; done

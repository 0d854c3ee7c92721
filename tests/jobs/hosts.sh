#!/usr/bin/env bash
# A job on three hosts, which are network namespaces on a bridge. $1 holds the programs.
# All of it lives inside namespaces of its own, so nothing is left behind and root is not needed.
set -euo pipefail
if (($$ != 1)); then
  exec unshare --user --map-root-user --net --mount --pid --fork --kill-child "$0" "$@"
fi
PATH=$1:$PATH:/usr/sbin:/sbin
mount -t tmpfs none /run
cd /run
trap 'tail -n 20 ./*.log' EXIT

ip link add switch up type bridge
for host in 1 2 3; do
  ip netns add "host$host"
  ip link add "port$host" up master switch type veth peer name eth0 netns "host$host"
  # Another interface comes first, and leads nowhere.
  ip -n "host$host" link add aside up type veth peer name aside-end
  ip -n "host$host" address add "10.1.0.$host/24" dev aside
  ip -n "host$host" address add "10.2.0.$host/24" dev eth0
  ip -n "host$host" link set eth0 up
  ip -n "host$host" link set lo up
done

on() { ip netns exec "host$1" "${@:2}"; }
await() { until grep -qs "$1" "$2"; do sleep 0.05; done; }
export SHARDWIRE_TOKEN=secret SHARDWIRE_SCHEDULER=10.2.0.1:7000 SHARDWIRE_TIMEOUT=30

on 1 shardwire scheduler --listen 0.0.0.0:7000 --servers 2 --workers 2 >scheduler.log 2>&1 &
nodes=($!)

echo "a server on another host that gives a loopback address is refused"
on 2 shardwire server >refused.log 2>&1 && exit 1
grep -q 'gives the loopback address 127.0.0.1' refused.log

echo "a server with several interfaces is reached on the one that routes to the scheduler"
for host in 1 2; do
  on $host shardwire server --listen 0.0.0.0:7100 --shards 2 --rank $((host - 1)) >"server$host.log" 2>&1 &
  nodes+=($!)
done
await 'server 1 (shard 0) joined, at 10.2.0.2:7100' scheduler.log

echo "the job outlives a partition of 2 s, with exact totals"
mkfifo go
exec 3<>go
for host in 2 3; do
  on $host env SHARDWIRE_LOG_LEVEL=info probe count <go >"worker$host.log" 2>&1 &
  nodes+=($!)
done
await halfway worker2.log
await halfway worker3.log
# Each link takes the fastest broker that reaches its server.
grep -q 'linked to server 1 (shard 0).* over shm' worker2.log
grep -q 'linked to server 0 (shard 0).* over tcp (no shm: it is not on this host' worker2.log
ip link set port3 nomaster
echo -n gg >&3
sleep 2 # The length of the partition.
grep -q totals worker3.log && exit 1
ip link set port3 master switch

for node in "${nodes[@]}"; do wait "$node"; done
grep -q 'collectives are right' worker2.log
grep -q 'totals 20000 20000 20000 20000' worker2.log
grep -q 'totals 20000 20000 20000 20000' worker3.log

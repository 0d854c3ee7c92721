#!/usr/bin/env bash
# Compares collectives on two ranks with Open MPI and Gloo, and then bf16 with float32.
# $1 is the folder with the built programs, and $2 is the path of the plot to write.
set -euo pipefail
PATH=$1:$PATH:/usr/sbin:/sbin

# The last line reruns this script as PID 1, to emulate two hosts on a 1 Gbit/s link.
if (($$ == 1)); then
  mount -t tmpfs none /run
  for host in 1 2; do ip netns add "host$host"; done
  ip -n host1 link add eth0 type veth peer name eth0 netns host2
  for host in 1 2; do
    ip -n "host$host" address add "10.2.0.$host/24" dev eth0
    ip -n "host$host" link set eth0 up
    ip -n "host$host" link set lo up
    tc -n "host$host" qdisc add dev eth0 root tbf rate 1gbit burst 128kb latency 20ms
  done
  export SHARDWIRE_TOKEN=bench SHARDWIRE_SCHEDULER=10.2.0.2:7000
  ip netns exec host2 shardwire scheduler --log-level warn --listen 0.0.0.0:7000 --workers 2 &
  ip netns exec host2 shardwire server --log-level warn --listen 0.0.0.0:0 &
  SHARDWIRE_RANK=1 ip netns exec host2 benchmarks wire 1gbit &
  SHARDWIRE_RANK=0 exec ip netns exec host1 benchmarks wire 1gbit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo "Microseconds per call. The ratio is to the faster peer."
printf '%-5s%-16s%10s%12s%12s%12s%8s\n' way call bytes shardwire 'open mpi' gloo ratio
for way in shm:vader tcp:tcp; do
  mpirun --allow-run-as-root -np 2 --mca pml ob1 --mca btl "self,${way#*:}" \
    --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo \
    benchmarks collectives "${way%:*}" "$work" 1024 65536 1048576 67108864 | tee -a "$work/times"
done
gnuplot -e "times='$work/times'" "$(dirname "$0")/collectives.plot" >"$2"

printf '\n%-8s%-13s%10s%12s%12s%8s\n' link call bytes float32 bf16 gain
for way in shm tcp; do
  shardwire run --workers 2 --transport $way -- benchmarks wire $way | sed 's/^\[worker 0\] //'
done
unshare --user --map-root-user --net --mount --pid --fork --kill-child "$0" "$@"

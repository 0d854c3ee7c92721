#!/usr/bin/env bash
# Runs in a guest with 384 MiB and a disk. A job fills a table until its servers refuse, and saves.
# It does so in a cgroup of 160 MiB, and then with all of the guest. The kernel must kill nothing.
set -euo pipefail
bin=$1

# fill LIMITED_BY LEAST_MIB
fill() {
  local output
  output=$("$bin/shardwire" run --servers 2 --dead-after 100 -- "$bin/probe" fill /mnt/checkpoint)
  echo "$output"
  grep -q "out_of_memory.*table \"endless\".*its $1 has.*eviction policy" <<<"$output"
  (($(sed -n 's/.*saved \([0-9]*\) MiB.*/\1/p' <<<"$output") >= $2))
  rm -r /mnt/checkpoint
}

mount -t cgroup2 none /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/small
echo 160M >/sys/fs/cgroup/small/memory.max
echo 0 >/sys/fs/cgroup/small/cgroup.procs
fill cgroup 80
echo 0 >/sys/fs/cgroup/cgroup.procs
fill host 140
grep -x 'oom_kill 0' /proc/vmstat

#!/usr/bin/env bash
# Runs a command where loopback is the only network, and kills all that it leaves running.
# /run is an empty folder there, and /etc/hosts is writable.
set -euo pipefail
if (($$ != 1)); then
  exec unshare --user --map-root-user --net --mount --pid --fork --mount-proc --kill-child "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
mount -t tmpfs none /run
echo "127.0.0.1 localhost $HOSTNAME" >/run/hosts
echo 'hosts: files' >/run/nsswitch.conf
for file in hosts nsswitch.conf; do mount --bind /run/$file /etc/$file; done
"$@"

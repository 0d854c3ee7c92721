#!/usr/bin/env bash
# Run a command in a throw-away QEMU guest that has a Soft-RoCE device (rxe0).
#
#   run-in-rxe.sh COMMAND [ARGS...]
#
# The guest boots Debian's kernel under software emulation: no root, no KVM and
# no RDMA hardware are needed. It sees the host's files at their usual paths,
# but its writes go to guest memory and are lost. It has no outside network.
# The command runs as guest root in the current directory, with stdin from
# /dev/null and with RXE_DEVICE, RXE_NETDEV and RXE_ADDR set.
#
#   RXE_CACHE    folder for kernel and initramfs (default ~/.cache/run-in-rxe);
#                empty it to pick up a newer kernel
#   RXE_TIMEOUT  seconds allowed for boot plus command (default 300)
#   RXE_SMP      guest CPUs (default 2)
#   RXE_MEM      guest memory in MiB (default 2048)
#   RXE_DISK     MiB of an empty disk, which the guest gets at /mnt (default none)
#   RXE_CPU      QEMU CPU model (default max, which has AVX2 from QEMU 7.2 on)
#   RXE_ENV      names of variables to pass on, separated by spaces
#   RXE_OUT      one host folder that the guest may really write to
#   RXE_CONSOLE  file to keep the guest's kernel log in
#
# Exit status: the command's; 124 on timeout; 125 if the guest itself failed.
# Debian packages: qemu-system-x86 busybox-static cpio kmod iproute2
#                  ibverbs-providers xz-utils e2fsprogs
set -Eeuo pipefail
trap 'exit 125' ERR
PATH=$PATH:/usr/sbin:/sbin

die() { echo "run-in-rxe: $*" >&2; exit 125; }

(($#)) || die "usage: run-in-rxe.sh COMMAND [ARGS...]"
for tool in qemu-system-x86_64 busybox cpio depmod modprobe ip rdma flock; do
  command -v "$tool" >/dev/null || die "$tool is not installed"
done

cache=${RXE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/run-in-rxe}
limit=${RXE_TIMEOUT:-300}
mkdir -p "$cache"
cache=$(realpath "$cache")
work=$(mktemp -d)
qemu_pid=
# shellcheck disable=SC2317 # The trap calls it.
cleanup() {
  if [[ -n $qemu_pid ]]; then kill "$qemu_pid" 2>/dev/null || :; wait "$qemu_pid" || :; fi
  rm -rf "$work"
}
trap cleanup EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

# rdma_rxe needs crc32_generic, and ext4 crc32c_generic, without declaring it.
modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay dummy veth sch_netem
         crc32_generic rdma_rxe rdma_ucm virtio_blk crc32c_generic ext4)

guest_init() {
  cat <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
trap 'poweroff -f' EXIT
set -e
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
while read -r module; do insmod "/modules/$module"; done </modules/order

share() { mkdir -p "$2"; mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
share job /job rw
share host /host ro,cache=loose
mkdir /scratch /guest
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /guest
mkdir -p /dev/shm /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
for dir in dev proc sys; do mount -o bind /$dir /guest/$dir; done
mount -t tmpfs shm /guest/dev/shm
mount -t devpts pts /guest/dev/pts
if [ -b /dev/vda ]; then mount -t ext4 /dev/vda /guest/mnt; fi
if [ -f /job/out-path ]; then share out "/guest$(cat /job/out-path)" cache=mmap; fi

host_tool() { chroot /guest /usr/bin/env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"; }
ip link set lo up
ip link set dummy0 mtu 9000 up
ip addr add 192.0.2.1/24 dev dummy0
host_tool rdma link add rxe0 type rxe netdev dummy0
ulimit -l unlimited

# A virtio port can be opened only once, so the command writes to pipes.
mkfifo /stdout /stderr
cat /stdout >"$(echo /dev/vport*p1)" &
cat /stderr >"$(echo /dev/vport*p2)" &
status=0
# In its own PID namespace, whatever the command leaves running ends with it.
unshare -p -f sh -c 'mount -t proc proc /guest/proc &&
  chroot /guest /bin/bash -c "$(cat /job/command)"; exit $?' \
  </dev/null >/stdout 2>/stderr || status=$?
wait
echo $status >/job/status
sync
INIT
}

build_image() {
  local package version root=$work/initramfs kernel=$work/kernel
  package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-/ {print $2}') || :
  [[ -n $package ]] || die "apt does not know linux-image-amd64; run apt-get update"
  version=${package#linux-image-}
  (cd "$work" && apt-get -qq download "$package" >&2)
  dpkg -x "$work/$package"_*.deb "$kernel"
  depmod -b "$kernel" "$version"

  mkdir -p "$root"/{bin,dev,proc,sys,modules}
  cp "$(command -v busybox)" "$root/bin/busybox"
  modprobe -C /dev/null -d "$kernel" -S "$version" --show-depends -a "${modules[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
    while read -r file; do
      cp "$file" "$root/modules/"
      basename "$file"
    done >"$root/modules/order"
  guest_init >"$root/init"
  chmod +x "$root/init"

  mkdir -p "$image"
  # Unpacking the kernel under emulation takes seconds, so do it here, once.
  local packed=$kernel/boot/vmlinuz-$version offset
  offset=$(LC_ALL=C grep -aboP '\xfd7zXZ\x00' "$packed" | cut -d: -f1 | sed -n 1p) || :
  if [[ -z $offset ]] ||
     ! xz -dc --single-stream <(tail -c "+$((offset + 1))" "$packed") >"$image/kernel"; then
    cp "$packed" "$image/kernel"
  fi
  (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$image/initramfs.part"
  mv "$image/initramfs.part" "$image/initramfs"
  rm -rf "$kernel" "$root" "$work"/*.deb
}

image=$cache/$({ guest_init; echo "${modules[@]}"; } | sha256sum | cut -c1-12)
{
  flock 9
  [[ -f $image/initramfs ]] || build_image
} 9>"$cache/lock"

mkdir "$work/job"
{
  echo 'export RXE_DEVICE=rxe0 RXE_NETDEV=dummy0 RXE_ADDR=192.0.2.1'
  for name in PATH HOME ${RXE_ENV:-}; do
    if [[ -v $name ]]; then printf 'export %s=%q\n' "$name" "${!name}"; fi
  done
  printf 'cd %q || exit 125\nexec --' "$PWD"
  printf ' %q' "$@"
} >"$work/job/command"

shares=()
share() { shares+=(-virtfs "local,mount_tag=$1,path=${2//,/,,},security_model=none,multidevs=remap${3:-}"); }
share host / ,readonly=on
share job "$work/job"
if [[ -n ${RXE_OUT:-} ]]; then
  mkdir -p "$RXE_OUT"
  realpath "$RXE_OUT" >"$work/job/out-path"
  share out "$(realpath "$RXE_OUT")"
fi

disk=()
if [[ -n ${RXE_DISK:-} ]]; then
  mkfs.ext4 -q -m 0 "$work/disk" "${RXE_DISK}M" >/dev/null
  disk=(-drive "file=$work/disk,format=raw,if=virtio,cache=unsafe")
fi

console=${RXE_CONSOLE:-$work/console}
mkfifo "$work/stdout" "$work/stderr"
cat "$work/stdout" &
cat "$work/stderr" >&2 &
# Holding the pipes open lets both readers finish even if QEMU never starts.
exec 7>"$work/stdout" 8>"$work/stderr"

timeout -k 5 "$limit" qemu-system-x86_64 \
  -accel tcg,thread=multi -cpu "${RXE_CPU:-max}" -smp "${RXE_SMP:-2}" -m "${RXE_MEM:-2048}" \
  -nodefaults -no-user-config -display none -nic none -no-reboot \
  -kernel "$image/kernel" -initrd "$image/initramfs" \
  -append "console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests no_timer_check" \
  -serial "file:$console" "${shares[@]}" "${disk[@]}" -device virtio-serial-pci \
  -chardev "file,id=out,path=$work/stdout" -device virtserialport,nr=1,chardev=out \
  -chardev "file,id=err,path=$work/stderr" -device virtserialport,nr=2,chardev=err \
  </dev/null &
qemu_pid=$!
qemu_status=0
wait "$qemu_pid" || qemu_status=$?
qemu_pid=
exec 7>&- 8>&-
wait

if [[ -s $work/job/status ]]; then exit "$(<"$work/job/status")"; fi
if ((qemu_status == 124 || qemu_status == 137)); then
  echo "run-in-rxe: timed out after $limit s" >&2
  exit 124
fi
tail -n 40 "$console" >&2 || :
die "the guest stopped without a result"
